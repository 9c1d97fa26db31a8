import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, cpSync, mkdirSync, openSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Database } from '../../test/support/database.ts';
import { type Cluster, javaArgs, propertiesFile } from '../../test/support/kafka.ts';
import { scratchFolder, tool } from '../../test/support/scratch.ts';
import { until } from '../../test/support/until.ts';

const JSON_CONVERTER = 'org.apache.kafka.connect.json.JsonConverter';
const STREAMER = 'io.debezium.connector.binlog.BinlogStreamingChangeEventSource';
const SINK_TASKS = 4;
const SINK_GROUP = 'connect-sink';
const GIVE_UP_MS = 10 * 60_000;
export const JAVA_TUNING = ['-Xms1g', '-Xmx1g', '-XX:+UseParallelGC'];

/** Its defaults, but for larger batches and shorter waits, which its own tuning guides advise. */
const CAPTURE = {
  'connector.class': 'io.debezium.connector.mariadb.MariaDbConnector',
  'snapshot.mode': 'no_data',
  'include.schema.changes': false,
  'schema.history.internal': 'io.debezium.storage.file.history.FileSchemaHistory',
  'poll.interval.ms': 5,
  'max.batch.size': 8192,
  'max.queue.size': 32_768,
  'producer.override.batch.size': 2 ** 19,
  'producer.override.compression.type': 'lz4',
};
const SINK = {
  'connector.class': 'io.debezium.connector.jdbc.JdbcSinkConnector',
  'tasks.max': SINK_TASKS,
  'connection.username': 'root',
  'connection.password': '',
  'insert.mode': 'upsert',
  'delete.enabled': true,
  'primary.key.mode': 'record_key',
  // biome-ignore lint/suspicious/noTemplateCurlyInString: the sink's own placeholder
  'collection.name.format': '${source.table}',
  'use.reduction.buffer': true,
  'batch.size': 4000,
  'consumer.override.max.poll.records': 4000,
  'consumer.override.partition.assignment.strategy': 'org.apache.kafka.clients.consumer.RoundRobinAssignor',
};

/** One standalone Kafka Connect worker with one connector. */
class Worker implements AsyncDisposable {
  readonly #logFile: string;
  readonly #process: ChildProcess;

  constructor(folder: string, cluster: Cluster, profile: string, connector: { name: string }) {
    const { name } = connector;
    const worker = propertiesFile(folder, `${name}-worker.properties`, {
      'bootstrap.servers': cluster.address,
      listeners: 'http://127.0.0.1:0',
      'offset.storage.file.filename': join(folder, 'state', `${name}-offsets`),
      'offset.flush.interval.ms': 250,
      'plugin.discovery': 'service_load',
      'key.converter': JSON_CONVERTER,
      'value.converter': JSON_CONVERTER,
    });
    const options = [...JAVA_TUNING, `-Dorg.slf4j.simpleLogger.log.${STREAMER}=info`];
    const args = javaArgs('org.apache.kafka.connect.cli.ConnectStandalone', ['kafka', profile], options);
    this.#logFile = join(folder, `${name}.log`);
    const log = openSync(this.#logFile, 'w');
    const files = [worker, propertiesFile(folder, `${name}.properties`, connector)];
    this.#process = spawn(tool('java'), [...args, ...files], { stdio: ['ignore', log, log] });
    closeSync(log);
    const kill = () => this.#process.kill('SIGKILL');
    process.once('exit', kill);
    this.#process.once('exit', () => process.off('exit', kill));
  }

  get log(): string {
    return readFileSync(this.#logFile, 'utf8');
  }

  async until(what: string, probe: () => unknown): Promise<void> {
    const hasFailed = () =>
      this.#process.exitCode !== null || /unrecoverable exception|Producer failure/.test(this.log);
    await until(what, () => hasFailed() || probe(), GIVE_UP_MS);
    if (hasFailed()) throw new Error(`Debezium failed:\n${this.log.replace(/^\t.*\n/gm, '').slice(-6000)}`);
  }

  /** It saves its offsets and leaves its group first. */
  async [Symbol.asyncDispose]() {
    if (this.#process.exitCode === null && this.#process.kill('SIGTERM')) await once(this.#process, 'exit');
  }
}

/** Debezium's capture from MariaDB into a topic for each table, and its JDBC sink from there. Both use JSON with schemas. */
export class Debezium {
  readonly #folder = scratchFolder('debezium');
  readonly #cluster: Cluster;
  readonly #source: Database;
  readonly #topics: string[];

  /** The last of `tables` is `marker`, which has one row with a counter `beat`. */
  constructor(cluster: Cluster, source: Database, tables: string[]) {
    this.#cluster = cluster;
    this.#source = source;
    this.#topics = tables.map((table) => `debezium.${source.name}.${table}`);
    mkdirSync(join(this.#folder, 'state'));
  }

  /** Makes the topics, and leaves the capture at the end of the source's log. */
  async prime(): Promise<void> {
    for (const topic of this.#topics) await this.#cluster.topic(1, {}, topic);
    await using capture = await this.capture();
    await this.captured(capture, await this.mark());
  }

  /** Returns as it begins to read the binlog, so that Java's start is not timed. */
  async capture(): Promise<Worker> {
    const worker = new Worker(this.#folder, this.#cluster, 'debezium-mariadb', {
      name: 'capture',
      ...CAPTURE,
      'database.hostname': '127.0.0.1',
      'database.port': this.#source.server.port,
      'database.user': 'root',
      'database.server.id': 71_000,
      'database.include.list': this.#source.name,
      'topic.prefix': 'debezium',
      'schema.history.internal.file.filename': join(this.#folder, 'state', 'history'),
    });
    await worker.until('it to read the binlog', () => /Connected to .*binlog/.test(worker.log));
    return worker;
  }

  /** Returns once all of its tasks wait for messages. */
  async sink(port: number): Promise<Worker> {
    const worker = new Worker(this.#folder, this.#cluster, 'debezium-jdbc', {
      name: 'sink',
      ...SINK,
      topics: this.#topics.join(),
      'connection.url': `jdbc:mariadb://127.0.0.1:${port}/${this.#source.name}?useBulkStmts=true`,
    });
    await worker.until('its tasks to join', async () => {
      const [group] = (await (await this.#cluster.admin()).describeGroups([SINK_GROUP])).groups;
      return group.state === 'Stable' && group.members.length === SINK_TASKS;
    });
    await this.applied(worker);
    return worker;
  }

  /** Changes the marker, and gives the new value. */
  async mark(): Promise<number> {
    await this.#source.query('UPDATE marker SET beat = beat + 1');
    return this.#source.value('SELECT beat FROM marker');
  }

  /** Each beat is one message. */
  captured(capture: Worker, beat: number): Promise<void> {
    return capture.until('the marker', async () => (await this.#end(this.#topics.at(-1))) >= beat);
  }

  applied(sink: Worker): Promise<void> {
    return sink.until('the sink to catch up', async () => {
      const admin = await this.#cluster.admin();
      for (const { topic, partitions } of await admin.fetchOffsets({ groupId: SINK_GROUP, topics: this.#topics }))
        if (Math.max(0, Number(partitions[0].offset)) < (await this.#end(topic))) return false;
      return true;
    });
  }

  save(): void {
    cpSync(join(this.#folder, 'state'), join(this.#folder, 'saved'), { recursive: true });
  }

  restore(): void {
    rmSync(join(this.#folder, 'state'), { recursive: true });
    cpSync(join(this.#folder, 'saved'), join(this.#folder, 'state'), { recursive: true });
  }

  async #end(topic: string): Promise<number> {
    return Number((await (await this.#cluster.admin()).fetchTopicOffsets(topic))[0].offset);
  }
}
