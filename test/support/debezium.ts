import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Database } from './database.ts';
import { type Cluster, javaArgs, propertiesFile, QUICK_JAVA } from './kafka.ts';
import { everyTypeTables, type RandomTable } from './random-values.ts';
import { scratchFolder, tool } from './scratch.ts';
import { until } from './until.ts';

export interface Connector {
  /** All of its tables are captured. It must be on MySQL. */
  readonly db: Database;
  /** An existing topic, which gets every table's changes. */
  readonly topic: string;
  /** Override Debezium's defaults, such as `value.converter.schemas.enable`. */
  readonly settings?: Record<string, unknown>;
}

const JSON_CONVERTER = 'org.apache.kafka.connect.json.JsonConverter';
const CONVERTERS = { 'key.converter': JSON_CONVERTER, 'value.converter': JSON_CONVERTER };
const STREAMER = 'io.debezium.connector.binlog.BinlogStreamingChangeEventSource';

const withoutStacks = (log: string) => log.replace(/^\t.*\n/gm, '').slice(-6000);

let nextServerId = 70_000;

/** Real Debezium connectors, in one standalone Kafka Connect worker. */
export class Debezium {
  readonly folder = scratchFolder('debezium');
  readonly #connectors: number;
  readonly #process: ChildProcess;

  /** Returns once every connector has taken its snapshot and follows the binlog. */
  static async start(cluster: Cluster, connectors: Connector[], tuning = QUICK_JAVA): Promise<Debezium> {
    const debezium = new Debezium(cluster, connectors, tuning);
    await debezium.streaming().catch(async (error) => {
      await debezium.stop();
      throw error;
    });
    return debezium;
  }

  constructor(cluster: Cluster, connectors: Connector[], tuning = QUICK_JAVA) {
    this.#connectors = connectors.length;
    const worker = propertiesFile(this.folder, 'worker.properties', {
      'bootstrap.servers': cluster.address,
      listeners: 'http://127.0.0.1:0',
      'offset.storage.file.filename': join(this.folder, 'offsets'),
      // Scanning every class for plugins takes longer than all the rest.
      'plugin.discovery': 'service_load',
      ...CONVERTERS,
    });
    const files = connectors.map(({ db, topic, settings }, index) =>
      propertiesFile(this.folder, `connector${index}.properties`, {
        name: `connector${index}`,
        'connector.class': 'io.debezium.connector.mysql.MySqlConnector',
        'database.hostname': '127.0.0.1',
        'database.port': db.server.port,
        'database.user': 'root',
        'database.server.id': nextServerId++,
        'database.include.list': db.name,
        'topic.prefix': `source${index}`,
        'include.schema.changes': false,
        'schema.history.internal': 'io.debezium.storage.file.history.FileSchemaHistory',
        'schema.history.internal.file.filename': join(this.folder, `history${index}`),
        'schema.history.internal.store.only.captured.databases.ddl': true,
        transforms: 'route',
        'transforms.route.type': 'org.apache.kafka.connect.transforms.RegexRouter',
        'transforms.route.regex': '.*',
        'transforms.route.replacement': topic,
        ...CONVERTERS,
        ...settings,
      }),
    );
    const log = openSync(join(this.folder, 'connect.log'), 'a');
    const options = [...tuning, `-Dorg.slf4j.simpleLogger.log.${STREAMER}=info`];
    const args = javaArgs('org.apache.kafka.connect.cli.ConnectStandalone', ['kafka', 'debezium'], options);
    const child = spawn(tool('java'), [...args, worker, ...files], { stdio: ['ignore', log, log] });
    closeSync(log);
    this.#process = child;
    const kill = () => child.kill('SIGKILL');
    process.once('exit', kill);
    child.once('exit', () => process.off('exit', kill));
  }

  get pid(): number {
    return this.#process.pid;
  }

  get log(): string {
    return readFileSync(join(this.folder, 'connect.log'), 'utf8');
  }

  /** As `until`, but fails at once, with the log, if a connector does. */
  async until<T>(what: string, probe: () => T | Promise<T>): Promise<NonNullable<T>> {
    const hasFailed = () =>
      this.#process.exitCode !== null || /unrecoverable exception|Producer failure/.test(this.log);
    const result = await until(what, () => hasFailed() || probe(), 170_000).catch(() => null);
    if (!result || hasFailed()) throw new Error(`Debezium failed before ${what}:\n${withoutStacks(this.log)}`);
    return result as NonNullable<T>;
  }

  async streaming() {
    await this.until('it followed the binlog', () => this.log.split(/Connected to .*binlog/).length > this.#connectors);
  }

  async stop() {
    if (this.#process.exitCode === null && this.#process.signalCode === null) {
      this.#process.kill('SIGKILL');
      await once(this.#process, 'exit');
    }
    rmSync(this.folder, { recursive: true, force: true });
  }

  [Symbol.asyncDispose]() {
    return this.stop();
  }
}

/** Debezium fails at a day that its month lacks, or rolls it over, and moves a year before 101 to another century. */
const keptDates = (sql: string) =>
  sql.replace(/'(\d{4}-\d\d)-(29|3\d)/g, "'$1-28").replace(/'0(0\d\d|100)-(?!00-00)/g, "'1$1-");

/** The every-type tables, less those dates, and less DECIMAL's ZEROFILL, at which Debezium's snapshot fails. */
export async function tablesForDebezium(db: Database, seed: number): Promise<RandomTable[]> {
  return (await everyTypeTables(db, seed)).map((table) => ({
    ...table,
    createSql: table.createSql.replace(/(DECIMAL\S+) ZEROFILL/, '$1'),
    randomRow: () => table.randomRow().map(keptDates),
    insertSql: (rows) => keptDates(table.insertSql(rows)),
    updateSql: (id) => keptDates(table.updateSql(id)),
  }));
}
