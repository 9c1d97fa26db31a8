import { expect, test } from 'vitest';
import { Agent, tandemCommand } from '../support/agent.ts';
import { Server } from '../support/server.ts';
import { Terminal } from '../support/terminal.ts';

test('the console follows a real agent through a pause, a parked row and a restart, and leaves it running', async () => {
  await using server = await Server.start();
  const [source, target] = [await server.database(), await server.database()];
  await source.query('CREATE TABLE notes (id INT PRIMARY KEY, body VARCHAR(20))');
  await using agent = await Agent.start({ pipelines: { notes: { source: source.url, target: target.url } } });
  using terminal = new Terminal([...(await tandemCommand()), '-c', agent.configFile]);
  await terminal.shows(/ OK [\s\S]*> notes +streaming +\d+ ms +\d+ +0 /);

  await target.query("ALTER TABLE notes ADD CHECK (body <> 'refused')");
  await source.query("INSERT INTO notes VALUES (1, 'taken'), (2, 'refused')");
  await terminal.shows(/DLQ +1 parked/);

  await agent.client.pause('notes');
  await terminal.shows(/> notes +paused/);
  await agent.client.resume('notes');
  await terminal.shows(/> notes +streaming/);

  await agent.kill();
  await terminal.shows(/STALE[\s\S]*> notes /);
  await agent.launch();
  await terminal.shows(/ OK [\s\S]*> notes +streaming/);

  terminal.press('q');
  expect(await terminal.exitStatus()).toBe(0);
  expect(await terminal.restored()).toBe(true);
  expect(await agent.status()).toMatchObject({ state: 'streaming' });
});
