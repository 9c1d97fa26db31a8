import { expect, test } from 'vitest';
import { FAULTS } from './faults.ts';
import { growth, runReloads } from './reloads.ts';
import { runChaos } from './schedule.ts';

test('one fault of every kind, under traffic, leaves the copy equal', async () => {
  expect(await runChaos(1, Object.keys(FAULTS).length, true)).toEqual([]);
}, 400_000);

test('reloads lose no change, and leak no handle or connection', async () => {
  const { samples, differences } = await runReloads(30);
  expect(differences).toEqual([]);
  expect(growth(samples, 'handles')).toBeLessThan(5);
  expect(growth(samples, 'connections')).toBeLessThan(5);
}, 200_000);
