import { expect, test } from 'vitest';
import { sharedCluster } from '../support/kafka.ts';

test('a message is stored', async () => {
  const cluster = await sharedCluster();
  const topic = await cluster.topic(3);
  const producer = await cluster.producer();
  await producer.send({ topic, messages: [{ key: 'abc', value: 'x' }] });
  const offsets = await (await cluster.admin()).fetchTopicOffsets(topic);
  expect(offsets.find(({ high }) => high === '1').partition).toBe(479470107 % 3);
  cluster.close();
});
