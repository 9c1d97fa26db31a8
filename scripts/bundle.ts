import { join } from 'node:path';
import { build } from 'esbuild';

const root = join(import.meta.dirname, '..');

/** Bundles the program, with its native addon, into `folder`. Gives the entry file. */
export async function bundle(folder: string): Promise<string> {
  const entry = join(folder, 'main.mjs');
  await build({
    absWorkingDir: root,
    entryPoints: ['agent/main.ts'],
    outfile: entry,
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
      'better-sqlite3': `better-sqlite3/linux-${process.arch}`,
      'react-devtools-core': './scripts/empty-module.ts',
    },
    loader: { '.node': 'copy' },
    logLevel: 'error',
  });
  return entry;
}
