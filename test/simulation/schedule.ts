import { type Effort, firstWrongRow } from './convergence.ts';
import { Operator } from './operator.ts';
import type { Hazard } from './plan.ts';
import { Scene } from './scene.ts';
import { damage } from './strays.ts';
import { type Trouble, troublesFor } from './troubles.ts';
import { checkVerification } from './verification.ts';
import type { World } from './world.ts';

const DEADLINE_MS = 300_000;
const DRAIN_MS = 20_000;

/** One story. In each burst the source is written while things go wrong; then all is calm and the target must come right. */
export class Schedule {
  readonly #world: World;
  readonly #scene: Scene;
  readonly #operator: Operator;
  #isSourceQuiet = false;
  #awaiting = 'the first steps';

  constructor(world: World) {
    this.#world = world;
    this.#scene = new Scene(world);
    this.#operator = new Operator(this.#scene);
  }

  /** Leaves what went wrong in the world's `violation`. */
  async run(): Promise<void> {
    const world = this.#world;
    const story = { isOver: false };
    const told = this.#tell().finally(() => Object.assign(story, { isOver: true }));
    world.clock.after(DEADLINE_MS, () => world.fail('no hang', `Time ran out while waiting for ${this.#awaiting}.`));
    await world.clock.run(() => {
      this.#scene.checkSavedState();
      return story.isOver || world.violation !== null;
    });
    world.isOver = true;
    this.#scene.close();
    // A story that was cut short may stumble on over the closed state.
    if (world.violation) told.catch(() => {});
    else await told;
  }

  async #tell(): Promise<void> {
    const [world, scene] = [this.#world, this.#scene];
    const { plan } = world;
    scene.launch();
    for (const tool of scene.oldTools) void tool.run();
    // Some schedules are about the snapshot, and the others about the stream.
    if (world.random('start').chance(0.6)) await this.#waitUntilAnswered();
    for (let burst = 0; burst < plan.bursts; burst++) {
      await this.#disturb(burst);
      const isLast = burst === plan.bursts - 1;
      const unwritten = plan.copied.filter((table) => scene.shards[0].stages.get(table) === 'verify');
      if (isLast && unwritten.length > 0) await this.#operator.enterStage(unwritten, 'shadow');
      await this.#settle();
      if (world.has('damage')) await this.#damageAndMend(burst);
    }
    if (plan.verifies) await checkVerification(scene);
  }

  async #disturb(burst: number): Promise<void> {
    const [world, scene, operator] = [this.#world, this.#scene, this.#operator];
    world.isCalm = false;
    this.#isSourceQuiet = false;
    const writing = Promise.all(scene.workloads.map((one) => one.run((ddl) => operator.followByHand(ddl)))).then(() => {
      this.#isSourceQuiet = true;
    });
    const repeat = (name: string, trouble: Trouble) => this.#repeat(`times of ${name}${burst || ''}`, trouble);
    const troubles = Object.entries(troublesFor(scene, operator)).filter(([hazard]) => world.has(hazard as Hazard));
    const sweeps = world.plan.verifies && repeat('sweeps', [3, () => void scene.engine.requestSweep()]);
    this.#awaiting = 'the troubles to end';
    await Promise.all([writing, sweeps, ...troubles.map(([hazard, trouble]) => repeat(hazard, trouble))]);
    world.isCalm = true;
    world.trace?.('', 'all is calm');
  }

  async #repeat(purpose: string, [most, strike]: Trouble): Promise<void> {
    const { clock, plan } = this.#world;
    const random = this.#world.random(purpose);
    const [source] = this.#scene.sources;
    const times = random.between(1, most);
    for (let count = 0; count < times; count++) {
      await clock.sleep((random.fraction() * 2 * plan.busyMs) / times);
      // Half of the blows fall on work in flight.
      if (!this.#isSourceQuiet && random.chance(0.5)) {
        await Promise.race([new Promise<void>((resolve) => source.onNextCommit(resolve)), clock.sleep(100)]);
        await clock.sleep(random.delayMs(10));
      }
      await strike(random);
    }
  }

  async #settle(): Promise<void> {
    const [world, scene] = [this.#world, this.#scene];
    const isOldToolBehind = () => scene.oldTools.some(({ isBehind }) => isBehind);
    while (isOldToolBehind() || !(await scene.engine.setPaused(false))) await world.clock.sleep(10);
    await this.#waitUntilAnswered();
    while (await this.#operator.releaseHeldTables()) await this.#waitUntilAnswered();
    if (!world.plan.mirror && this.#operator.addMissingColumns()) await this.#waitUntilAnswered();
    // An old tool that skips changes, or that was stopped halfway, leaves rows for a pass that `wait` does not include.
    const isMendedLater = world.has('idempotentReplica') || scene.oldTools.some(({ isRunning }) => !isRunning);
    const hasLostWrites = scene.targets.some(({ brokeItsWord }) => brokeItsWord);
    if (!isMendedLater && !hasLostWrites) this.#checkConverged('When the last wait returned', 'streamed');
    await this.#drain();
    if (world.has('idempotentReplica')) await this.#awaitConverged('streamed');
    this.#checkConverged('At rest', 'streamed');
    world.wentBack = false;
    for (const shard of scene.shards) shard.noteBurstSettled();
    for (const judge of scene.losses) judge.noteBurstSettled();
  }

  async #damageAndMend(burst: number): Promise<void> {
    const [world, scene] = [this.#world, this.#scene];
    const random = world.random(`damage ${burst}`);
    for (let count = random.between(1, 4); count > 0; count--) damage(random.pick(scene.shards), random);
    if (random.chance(0.2)) return;
    this.#awaiting = '`verify` to return';
    while (!(await this.#operator.verify())) await world.clock.sleep(100);
    this.#checkConverged('After a sweep', 'swept');
    await this.#operator.workEntries(random);
    if (world.has('repair') && random.chance(0.7)) {
      await this.#awaitConverged('repaired');
      this.#checkConverged('With repair on', 'repaired');
    }
    await this.#drain();
    for (const shard of scene.shards) shard.noteBurstSettled();
  }

  #checkConverged(when: string, effort: Effort): void {
    for (const shard of this.#scene.shards) {
      const wrong = firstWrongRow(shard, effort);
      if (wrong) this.#world.fail('converges', `${when}, ${wrong}`);
      for (const [table, { lacksIndex }] of shard.target.tables)
        if (lacksIndex) this.#world.fail('keeps its indexes', `${when}, ${table} lacks its index.`);
    }
  }

  async #awaitConverged(effort: Effort): Promise<void> {
    const { clock } = this.#world;
    const deadlineMs = clock.nowMs + DRAIN_MS;
    const isWrong = () => this.#scene.shards.some((shard) => firstWrongRow(shard, effort));
    while (isWrong() && clock.nowMs < deadlineMs) await clock.sleep(150);
  }

  async #waitUntilAnswered(): Promise<void> {
    this.#awaiting = '`wait` to return';
    while (!(await this.#operator.wait())) await this.#world.clock.sleep(100);
  }

  async #drain(): Promise<void> {
    const { clock } = this.#world;
    const scene = this.#scene;
    const deadlineMs = clock.nowMs + DRAIN_MS;
    for (;;) {
      const left = scene.shards.flatMap(({ saved, target }) =>
        Object.entries({
          marks: saved.hasMarks,
          cascades: saved.hasCascades,
          backfills: saved.tablesToCopy.length > 0,
          handovers: saved.tablesInHandover.length > 0,
          'unsaved changes': String(saved.checkpoint) !== String(scene.sources.map(({ head }) => head)),
          'queued writes': !scene.engine.isIdle,
          'unanswered commands': this.#operator.openCommands > 0,
          'lost writes': target.brokeItsWord,
        }).flatMap(([name, isLeft]) => (isLeft ? `${name} of ${target.name}` : [])),
      );
      if (left.length === 0) return;
      if (clock.nowMs > deadlineMs) return this.#world.fail('drains', `Still there: ${left.join(', ')}.`);
      await clock.sleep(150);
    }
  }
}
