import { readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { type BuildOptions, build, type Plugin } from 'esbuild';

const root = join(import.meta.dirname, '..');

/** The flags that cannot be set once V8 has started. bin/tandem agrees. */
export const V8_FLAGS = [
  // Most queued rows then die young.
  '--min-semi-space-size=32',
  '--max-semi-space-size=32',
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

const MONGO_FILE = 'mongodb.cjs';

/**
 * MongoDB's driver takes a tenth of a second and 17 MB to load. So it has a file of its own, which is read when one of its
 * exports is first used.
 */
const mongoOnDemand: Plugin = {
  name: 'mongo-on-demand',
  setup({ onResolve, onLoad }) {
    onResolve({ filter: /^mongodb$/ }, ({ path }) => ({ path, namespace: 'on-demand' }));
    onResolve({ filter: /./, namespace: 'on-demand' }, ({ path }) => ({ path, external: true }));
    onLoad({ filter: /./, namespace: 'on-demand' }, async ({ path }) => ({
      contents: `let driver;
        for (const name of ${JSON.stringify(Object.keys(await import(path)))})
          Object.defineProperty(exports, name, { enumerable: true, get: () => (driver ??= require('./${MONGO_FILE}'))[name] });`,
    }));
  },
};

/** mysql2 brings tables of multi-byte charsets, which it seldom needs. Each stays a file of its own. */
const charsetTablesOnDemand: Plugin = {
  name: 'charset-tables-on-demand',
  setup: ({ onLoad }) =>
    onLoad({ filter: /\/iconv-lite\/.*\/tables\/.*\.json$/ }, ({ path }) => ({
      contents: readFileSync(path),
      loader: 'copy',
    })),
};

/** Tandem uses none of zod's translations, and none of mysql2's named TLS profiles. */
const withoutUnusedData: Plugin = {
  name: 'without-unused-data',
  setup: ({ onLoad }) =>
    onLoad({ filter: /\/(zod\/v4\/locales\/index|mysql2\/lib\/constants\/ssl_profiles)\.js$/ }, () => ({
      contents: 'export {}',
    })),
};

const SHARED_OPTIONS = {
  absWorkingDir: root,
  bundle: true,
  platform: 'node',
  target: 'node24',
  // Less to parse at each start. Names stay, so that a stack trace can be read.
  minifyWhitespace: true,
  lineLimit: 200,
  logLevel: 'error',
} satisfies BuildOptions;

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
  await build({ ...SHARED_OPTIONS, entryPoints: ['mongodb'], outfile: join(folder, MONGO_FILE) });
  await build({
    ...SHARED_OPTIONS,
    entryPoints: [entryPoint],
    outdir: folder,
    entryNames: 'main',
    outExtension: { '.js': '.mjs' },
    // A command then parses only what it runs, which halves the time that the console takes to start.
    splitting: true,
    format: 'esm',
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
    plugins: [chartWithoutLodash, inkWithoutDevMode, mongoOnDemand, charsetTablesOnDemand, withoutUnusedData],
    loader: { '.node': 'copy' },
  });
  return entry;
}

// What bin/tandem runs.
if (import.meta.main) {
  const folder = join(root, 'dist/npm');
  rmSync(folder, { recursive: true, force: true });
  await bundle(folder, { sqlite: 'installed' });
}
