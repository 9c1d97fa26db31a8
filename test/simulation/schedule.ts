import { Disk, Engine } from './engine.ts';
import { Guarantees } from './guarantees.ts';
import { OldTool } from './old-tool.ts';
import type { Hazard } from './plan.ts';
import { Process } from './process.ts';
import type { Random } from './random.ts';
import { type Ddl, Source } from './source.ts';
import { Draft, sameCells } from './tables.ts';
import { Target } from './target.ts';
import { Workload } from './workload.ts';
import type { World } from './world.ts';

const DEADLINE_MS = 300_000;
const DRAIN_MS = 20_000;

/** One story: the source is written while things go wrong, then all is calm and the target must come right. */
export class Schedule {
  readonly #world: World;
  readonly #source: Source;
  readonly #target: Target;
  readonly #disk = new Disk();
  readonly #guarantees: Guarantees;
  readonly #workload: Workload;
  readonly #oldTool: OldTool | null;
  readonly #engines: Engine[] = [];
  #openCommands = 0;
  #isSourceQuiet = false;
  #awaiting = 'the first steps';

  constructor(world: World) {
    this.#world = world;
    this.#source = new Source(world);
    this.#target = new Target(world);
    this.#guarantees = new Guarantees(world, this.#source, this.#target, this.#disk);
    this.#workload = new Workload(world, this.#source);
    this.#oldTool = world.has('oldTool') ? new OldTool(world, this.#source, this.#target) : null;
  }

  /** Leaves what went wrong in the world's `violation`. */
  async run(): Promise<void> {
    const world = this.#world;
    const story = { isOver: false };
    const told = this.#tell().finally(() => Object.assign(story, { isOver: true }));
    world.clock.after(DEADLINE_MS, () => world.fail('no hang', `Time ran out while waiting for ${this.#awaiting}.`));
    await world.clock.run(() => {
      this.#guarantees.checkSavedState();
      return story.isOver || world.violation !== null;
    });
    world.isOver = true;
    for (const engine of this.#engines) engine.release();
    this.#disk.database.close();
    if (story.isOver) await told;
  }

  async #tell(): Promise<void> {
    const world = this.#world;
    const { clock, plan } = world;
    this.#launch();
    void this.#oldTool?.run();
    // Some schedules are about the snapshot, and the others about the stream.
    if (world.random('start').chance(0.6)) await this.#waitUntilAnswered();
    const writing = this.#workload
      .run((ddl) => this.#followByHand(ddl))
      .then(() => {
        this.#isSourceQuiet = true;
      });
    const troubles = Object.entries(this.#troubles).filter(([hazard]) => world.has(hazard as Hazard));
    const sweeps = plan.verifies && this.#repeat('sweeps', 3, () => void this.#engine.sweep());
    this.#awaiting = 'the troubles to end';
    await Promise.all([writing, sweeps, ...troubles.map(([hazard, trouble]) => this.#repeat(hazard, ...trouble))]);
    world.isCalm = true;
    world.trace?.('', 'all is calm');
    while (this.#oldTool?.isBehind || !(await this.#engine.setPaused(false))) await clock.sleep(10);
    await this.#waitUntilAnswered();
    if (!plan.mirror && this.#addMissingColumns()) await this.#waitUntilAnswered();
    if (!this.#target.brokeItsWord) this.#guarantees.checkConverged('When the last wait returned');
    await this.#drain();
    this.#guarantees.checkConverged('At rest');
    if (plan.verifies) await this.#checkVerification();
  }

  /** Guarantee 5: all that went before raised no alarm, and a row that is then damaged does. */
  async #checkVerification(): Promise<void> {
    const world = this.#world;
    const random = world.random('damage');
    const table = random.pick(world.plan.copied);
    const [id, row] = random.pick([...this.#target.tables.get(table).rows]) ?? [];
    if (row) {
      const draft = new Draft(this.#target.tables);
      const damaged = random.pick([null, { ...row, note: 'damaged' }]);
      draft.put(table, id, damaged);
      this.#target.commit(draft.tables, [{ table, id, row: damaged, author: 'old tool' }]);
    }
    const name = `${table} ${id}`;
    // A sweep that was under way may have passed the row, so another is asked for.
    for (let round = 0; row && round < 20 && !this.#disk.findings.includes(name); round++) {
      await this.#engine.sweep();
      await world.clock.sleep(50 * 1.4 ** round);
    }
    const { findings } = this.#disk;
    const alarm = findings.find((found) => found !== name);
    if (alarm) world.fail('no false alarm', `Verification called ${alarm} wrong.`);
    const wasMended = row && sameCells(this.#target.row(table, id), row, ['note']);
    if (row && !findings.includes(name) && !wasMended) world.fail('no missed fault', `No sweep found ${name}.`);
  }

  /** For each hazard, the most times that it strikes, and what happens then. */
  readonly #troubles: Partial<Record<Hazard, [number, (random: Random) => unknown]>> = {
    crashes: [
      4,
      async (random) => {
        const { process } = this.#engine;
        if (random.chance(0.6)) {
          // The most is done twice when the kill comes just before a checkpoint is saved.
          if (random.chance(0.5)) process.killAtStateWrite(random.between(1, 2), 'pipelines');
          else process.killAtStateWrite(random.between(1, 6), '');
          await Promise.race([process.killed, this.#world.clock.sleep(600)]);
        }
        await this.#relaunch(process, random);
      },
    ],
    restarts: [
      2,
      async (random) => {
        const engine = this.#engine;
        this.#world.trace?.('operator', 'stops the agent');
        engine.stop();
        await Promise.race([engine.ended, engine.process.killed]);
        await this.#relaunch(engine.process, random);
      },
    ],
    pauses: [
      3,
      async (random) => {
        await this.#engine.setPaused(true);
        await this.#world.clock.sleep(random.fraction() * random.pick([5, 600]));
        await this.#engine.setPaused(false);
      },
    ],
    outages: [
      2,
      (random) => {
        this.#world.downUntilMs[random.pick(['source', 'target'])] = this.#world.clock.nowMs + random.delayMs(300);
      },
    ],
    lostWrites: [2, (random) => this.#target.failOver(random.pick([0, 1, 1, 2, 3, 8]))],
    purgedLog: [
      2,
      () => {
        this.#source.oldestKept = this.#source.visible;
        this.#world.trace?.('source', `purges its log up to #${this.#source.visible}`);
      },
    ],
    resyncs: [
      2,
      (random) => {
        const table = random.pick([null, ...this.#world.plan.copied]);
        void this.#command(`resync ${table ?? 'all'}`, () => this.#engine.resync(table));
      },
    ],
    forceSyncs: [16, (random) => void this.#forceSync(random)],
    waits: [4, () => void this.#wait()],
  };

  async #repeat(hazard: string, most: number, strike: (random: Random) => unknown): Promise<void> {
    const { clock, plan } = this.#world;
    const random = this.#world.random(`times of ${hazard}`);
    const times = random.between(1, most);
    for (let count = 0; count < times; count++) {
      await clock.sleep((random.fraction() * 2 * plan.busyMs) / times);
      // Half of the blows fall on work in flight.
      if (!this.#isSourceQuiet && random.chance(0.5)) {
        await Promise.race([new Promise<void>((resolve) => this.#source.onNextCommit(resolve)), clock.sleep(100)]);
        await clock.sleep(random.delayMs(10));
      }
      await strike(random);
    }
  }

  get #engine(): Engine {
    return this.#engines.at(-1);
  }

  #launch(): void {
    this.#world.trace?.('agent', 'starts');
    const process = new Process(this.#world, this.#engines.length + 1);
    this.#engines.push(new Engine(process, this.#disk, this.#source, this.#target));
  }

  async #relaunch(process: Process, random: Random): Promise<void> {
    process.kill();
    await this.#world.clock.sleep(random.delayMs(random.pick([1, 100])));
    if (this.#engine.process === process) this.#launch();
  }

  async #command<T>(text: string, work: () => Promise<T | false>): Promise<T | false> {
    this.#world.trace?.('operator', text);
    this.#openCommands++;
    const answer = await work();
    this.#openCommands--;
    this.#world.trace?.('operator', `${text}: ${answer ? 'done' : 'failed'}`);
    return answer;
  }

  async #forceSync(random: Random): Promise<void> {
    const table = random.pick(this.#world.plan.copied);
    const source = this.#source;
    const isHot = (id: string) => source.history(table, id).at(-1).position > source.head - 4;
    const wantsHot = random.chance(0.6);
    const used = [...source.idsEverUsed(table)].filter((id) => !wantsHot || isHot(id));
    if (used.length === 0) return;
    const ids = [...new Set(Array.from({ length: random.between(1, 3) }, () => random.pick(used)))];
    const answered = this.#guarantees.watchForceSync(table);
    answered(
      (await this.#command(`forceSync ${table} ${ids.join(' ')}`, () => this.#engine.forceSync(table, ids))) || [],
    );
  }

  async #wait(): Promise<boolean> {
    const [position, boots] = [this.#source.visible, this.#target.boots];
    const returned = await this.#command(`wait for #${position}`, () => this.#engine.wait());
    // No answer can allow for a loss that comes while it is on its way.
    if (returned && boots === this.#target.boots) this.#guarantees.checkWaited(position);
    return returned;
  }

  async #waitUntilAnswered(): Promise<void> {
    this.#awaiting = '`wait` to return';
    while (!(await this.#wait())) await this.#world.clock.sleep(100);
  }

  /** In manual mode an operator adds the column to the target, before the source or some time after it. */
  #followByHand(ddl: Ddl): void {
    if (ddl.is !== 'add column' || this.#world.plan.mirror) return;
    const random = this.#world.random(`${ddl.table} ${ddl.column}`);
    const add = () => this.#world.isCalm || this.#target.addColumn(ddl.table, ddl.column);
    if (random.chance(0.5)) add();
    else this.#world.clock.after(random.delayMs(300), add);
  }

  #addMissingColumns(): boolean {
    const before = this.#target.tables;
    for (const [table, { columns }] of this.#source.tablesAt(this.#source.head))
      for (const column of columns) this.#target.addColumn(table, column);
    return this.#target.tables !== before;
  }

  async #drain(): Promise<void> {
    const { clock } = this.#world;
    const deadlineMs = clock.nowMs + DRAIN_MS;
    for (;;) {
      const { hasMarks, hasCascades, tablesToCopy, checkpoint } = this.#disk;
      const left = Object.entries({
        marks: hasMarks,
        cascades: hasCascades,
        backfills: tablesToCopy.length > 0,
        'unsaved changes': checkpoint !== this.#source.head,
        'queued writes': this.#engine.queuedBytes !== 0,
        'unanswered commands': this.#openCommands > 0,
        'lost writes': this.#target.brokeItsWord,
      }).filter(([, isLeft]) => isLeft);
      if (left.length === 0) return;
      if (clock.nowMs > deadlineMs)
        return this.#world.fail('drains', `Still there: ${left.map(([name]) => name).join(', ')}.`);
      await clock.sleep(150);
    }
  }
}
