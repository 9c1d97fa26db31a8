import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { build, type Plugin } from 'esbuild';

const root = join(import.meta.dirname, '..');

/** The chart widget wants lodash only to find a scale, which the console gives it. */
const chartWithoutLodash: Plugin = {
  name: 'chart-without-lodash',
  setup: ({ onResolve }) =>
    onResolve({ filter: /^lodash$/ }, ({ importer }) =>
      importer.includes('/blessed-contrib/') ? { path: join(root, 'scripts/empty-module.ts') } : undefined,
    ),
};

interface BundleOptions {
  /** Relative to the checkout. */
  readonly entryPoint?: string;
  /** `installed` leaves SQLite to npm, so that the bundle runs on any kind of machine. */
  readonly sqlite?: 'bundled' | 'installed';
}

/** Bundles the program, with its native addon, into `folder`. Gives the entry file. */
export async function bundle(folder: string, options: BundleOptions = {}): Promise<string> {
  const { entryPoint = 'agent/main.ts', sqlite = 'bundled' } = options;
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
      'react-devtools-core': './scripts/empty-module.ts',
    },
    external: sqlite === 'installed' ? ['better-sqlite3'] : [],
    // Less to parse at each start. Names stay, so that a stack trace can be read.
    minifyWhitespace: true,
    lineLimit: 200,
    plugins: [chartWithoutLodash],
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
