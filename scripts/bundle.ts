import { readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { build, type Plugin } from 'esbuild';

const root = join(import.meta.dirname, '..');

/** Left alone, V8 sizes its heap by the machine's memory, and takes queued rows for long-lived. bin/tandem agrees. */
export const V8_FLAGS = [
  '--min-semi-space-size=32',
  '--max-semi-space-size=32',
  '--heap-growing-percent=50',
  '--no-allocation-site-pretenuring',
  // Otherwise a dozen MB of dead Buffers start a full collection.
  '--external-memory-accounted-in-global-limit',
  // No signal may open the debugger, not even before the program has loaded.
  '--disable-sigusr1',
];

/** The chart widget wants lodash only to find a scale, which the console gives it. */
const chartWithoutLodash: Plugin = {
  name: 'chart-without-lodash',
  setup: ({ onResolve }) =>
    onResolve({ filter: /^lodash$/ }, ({ importer }) =>
      importer.includes('/blessed-contrib/') ? { path: join(root, 'scripts/empty-module.ts') } : undefined,
    ),
};

/** With DEV=true, Ink would look for React's debugger and for its own package.json, and the bundle has neither. */
const inkWithoutDevMode: Plugin = {
  name: 'ink-without-dev-mode',
  setup: ({ onLoad }) =>
    onLoad({ filter: /\/ink\/build\/(ink|reconciler)\.js$/ }, ({ path }) => ({
      contents: readFileSync(path, 'utf8').replaceAll("process.env['DEV'] === 'true'", 'false'),
    })),
};

/** MongoDB's driver takes a tenth of a second and 17 MB to load, so that waits until one of its exports is first used. */
const mongoOnDemand: Plugin = {
  name: 'mongo-on-demand',
  setup({ onResolve, onLoad }) {
    onResolve({ filter: /^mongodb$/, namespace: 'file' }, ({ path }) => ({ path, namespace: 'on-demand' }));
    onLoad({ filter: /./, namespace: 'on-demand' }, async ({ path }) => ({
      resolveDir: root,
      contents: `for (const name of ${JSON.stringify(Object.keys(await import(path)))})
        Object.defineProperty(exports, name, { enumerable: true, get: () => require('${path}')[name] });`,
    }));
  },
};

interface BundleOptions {
  /** Relative to the checkout. */
  readonly entryPoint?: string;
  /** `installed` leaves SQLite to npm, so that the bundle runs on any kind of machine. */
  readonly sqlite?: 'bundled' | 'installed';
}

/** Bundles the program, with its native addon, into `folder`. Gives the entry file. */
export async function bundle(folder: string, options: BundleOptions = {}): Promise<string> {
  const { entryPoint = 'main.ts', sqlite = 'bundled' } = options;
  const entry = join(folder, 'main.mjs');
  await build({
    absWorkingDir: root,
    entryPoints: [entryPoint],
    outdir: folder,
    entryNames: 'main',
    outExtension: { '.js': '.mjs' },
    // A command then parses only what it runs, which halves the time that the console takes to start.
    splitting: true,
    bundle: true,
    platform: 'node',
    format: 'esm',
    target: 'node24',
    banner: {
      js: "import { createRequire as bundleRequire } from 'node:module'; const require = bundleRequire(import.meta.url);",
    },
    // React's development build leaks.
    define: { 'process.env.NODE_ENV': '"production"' },
    alias: {
      ...(sqlite === 'bundled' && { 'better-sqlite3': `better-sqlite3/${process.platform}-${process.arch}` }),
      blessed: './scripts/blessed-stand-in.ts',
      'string-width': './scripts/quick-string-width.ts',
    },
    external: sqlite === 'installed' ? ['better-sqlite3'] : [],
    // Less to parse at each start. Names stay, so that a stack trace can be read.
    minifyWhitespace: true,
    lineLimit: 200,
    plugins: [chartWithoutLodash, inkWithoutDevMode, mongoOnDemand],
    loader: { '.node': 'copy' },
    logLevel: 'error',
  });
  return entry;
}

// What bin/tandem runs.
if (import.meta.main) {
  const folder = join(root, 'dist/npm');
  rmSync(folder, { recursive: true, force: true });
  await bundle(folder, { sqlite: 'installed' });
}
