import { mkdirSync, mkdtempSync, promises, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import options from '@yao-pkg/pkg/lib-es5/options.js';
import sea from '@yao-pkg/pkg/lib-es5/sea.js';
import { bundle, V8_FLAGS } from './bundle.ts';

// usage: package.ts [FOLDER]    Makes FOLDER/tandem, by default dist/tandem, around the Node that runs this script.

/** pkg looks up the home folder at every start, which throws for a user who has none. Tandem never uses the result. */
function dropHomeLookup(binary: string): void {
  const lookup = 'path.join(homedir(), ".cache")';
  const bytes = readFileSync(binary);
  const offset = bytes.indexOf(lookup);
  if (offset < 0) throw new Error("pkg's start-up code has changed; see whether it still needs a home folder.");
  bytes.write('"/nonexistent"'.padEnd(lookup.length), offset);
  writeFileSync(binary, bytes);
}

/** pkg has no option for a binary's own flags, so they are added to the SEA config as it writes that. */
function addFlagsToSeaConfig(): { added: boolean } {
  const outcome = { added: false };
  const { writeFile } = promises;
  promises.writeFile = (path, data, ...rest) => {
    if (!String(path).endsWith('sea-config.json')) return writeFile(path, data, ...rest);
    outcome.added = true;
    return writeFile(path, JSON.stringify({ ...JSON.parse(String(data)), execArgv: V8_FLAGS }));
  };
  return outcome;
}

if (process.platform !== 'linux') {
  console.error('The binary is built on Linux. For a package that runs here, run: npm pack');
  process.exit(2);
}

const folder = resolve(process.argv[2] ?? join(import.meta.dirname, '../dist'));
mkdirSync(folder, { recursive: true });
const draft = mkdtempSync(join(folder, 'draft-'));
try {
  const entry = await bundle(draft, { entryPoint: 'scripts/binary-entry.ts' });
  const output = join(draft, 'tandem');
  const pkg = { assets: ['*.node', '*.mjs', '*.cjs', '*.json'] };
  // pkg's command line would download a Node; its API takes the running one.
  options.default.set(pkg);
  const flags = addFlagsToSeaConfig();
  await sea.seaEnhanced(entry, {
    useLocalNode: true,
    targets: [{ nodeRange: 'node24', platform: 'linux', arch: process.arch, output }],
    marker: { toplevel: true, config: { pkg }, base: draft, configPath: join(draft, 'package.json') },
    params: { seaMode: true },
  });
  if (!flags.added) throw new Error("pkg no longer writes a sea-config.json to add V8's flags to.");
  dropHomeLookup(output);
  // A rename also replaces a binary that is running.
  renameSync(output, join(folder, 'tandem'));
} finally {
  rmSync(draft, { recursive: true });
}
console.log(`Made ${join(folder, 'tandem')}`);
