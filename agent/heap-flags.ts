const FLAGS = [
  // Left alone, V8 sizes its heap by the machine's memory, and takes queued rows for long-lived.
  '--heap-growing-percent=50',
  '--no-allocation-site-pretenuring',
  // Otherwise a dozen MB of dead Buffers start a full collection.
  '--external-memory-accounted-in-global-limit',
];

/**
 * Loads a command that may run for long, and then tunes V8 for it. With these flags set, V8 refuses the compiled code of
 * Node's own modules, so on the command line they would slow every start.
 */
export async function withTunedHeap<Module>(loading: Promise<Module>): Promise<Module> {
  const module = await loading;
  const { setFlagsFromString } = process.getBuiltinModule('node:v8');
  for (const flag of FLAGS) setFlagsFromString(flag);
  return module;
}
