import { existsSync, globSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { loadConfig } from '../agent/config/config.ts';
import { scratchFolder } from './support/scratch.ts';

const root = join(import.meta.dirname, '..');
const read = (path: string) => readFileSync(join(root, path), 'utf8');
const pages = ['README.md', ...globSync('docs/*.md', { cwd: root })];
const matches = (text: string, pattern: RegExp) => [...text.matchAll(pattern)].map(([, found]) => found);

test('every fault code in the source is in the docs', () => {
  const source = globSync('{src,agent}/**/*.ts', { cwd: root }).map(read).join('\n');
  const codes = new Set(matches(source, /\bcode: '([a-z_]+)'/g));
  // zod's, for a mistake in the config.
  codes.delete('custom');
  const docs = pages.map(read).join('\n');
  expect(codes.size).toBeGreaterThan(50);
  expect([...codes].filter((code) => !docs.includes(`\`${code}\``))).toEqual([]);
});

test('every link leads to a file, and the README lists every page', () => {
  const links = pages.flatMap((page) =>
    matches(read(page), /\]\((?!https?:)([^)#]+)/g).map((link) => join(dirname(page), link)),
  );
  expect(links.filter((link) => !existsSync(join(root, link)))).toEqual([]);
  expect(pages.slice(1).filter((page) => !read('README.md').includes(`(${page})`))).toEqual([]);
});

test('every example of a whole config loads', () => {
  const examples = pages
    .flatMap((page) => matches(read(page), /```yaml\n([\s\S]*?)```/g))
    .filter((text) => /\bsource:/.test(text));
  expect(examples.length).toBeGreaterThan(2);
  for (const example of examples) {
    const file = join(scratchFolder(), 'tandem.yaml');
    writeFileSync(file, example.replaceAll('…', 'cdc@db'));
    const env = Object.fromEntries(matches(example, /\$\{(\w+)/g).map((name) => [name, 'secret']));
    expect(loadConfig(file, env).pipelines.length, example).toBeGreaterThan(0);
  }
});
