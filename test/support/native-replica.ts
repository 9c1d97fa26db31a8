import type { Database } from './database.ts';

/** The target server's own replication from the source, in IDEMPOTENT mode. It applies nothing until it is told to. */
export class NativeReplica {
  readonly #source: Database;
  readonly #target: Database;

  private constructor(source: Database, target: Database) {
    this.#source = source;
    this.#target = target;
  }

  static async between(source: Database, target: Database) {
    const [file, offset] = await endOfLog(source);
    const { port, flavor } = source.server;
    await target.query(
      flavor === 'mariadb'
        ? `SET GLOBAL slave_exec_mode = IDEMPOTENT, GLOBAL replicate_rewrite_db = '${source.name}->${target.name}';
          CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = ${port}, MASTER_USER = 'root', MASTER_USE_GTID = no,
            MASTER_LOG_FILE = '${file}', MASTER_LOG_POS = ${offset}`
        : `SET GLOBAL replica_exec_mode = IDEMPOTENT;
          CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = ${port}, SOURCE_USER = 'root',
            SOURCE_LOG_FILE = '${file}', SOURCE_LOG_POS = ${offset};
          CHANGE REPLICATION FILTER REPLICATE_REWRITE_DB = ((${source.name}, ${target.name}))`,
    );
    return new NativeReplica(source, target);
  }

  async catchUp() {
    const [file, offset] = await endOfLog(this.#source);
    await this.#target.query('START REPLICA');
    const wait = this.#target.server.flavor === 'mariadb' ? 'MASTER_POS_WAIT' : 'SOURCE_POS_WAIT';
    const events = await this.#target.value(`SELECT ${wait}('${file}', ${offset}, 60)`);
    if (events === null || events < 0) throw new Error('The replica did not catch up');
  }

  async [Symbol.asyncDispose]() {
    await this.#target.query('STOP REPLICA; RESET REPLICA ALL');
  }
}

async function endOfLog(db: Database) {
  return (await db.rows(db.server.flavor === 'mariadb' ? 'SHOW MASTER STATUS' : 'SHOW BINARY LOG STATUS'))[0];
}
