import { defineConfig } from 'vitest/config';

const shared = { globalSetup: 'test/support/global-setup.ts', testTimeout: 90_000, hookTimeout: 180_000 };

// On Arm, MySQL runs emulated and some 50 times slower, so there it gets only the tests of what is particular to it.
const ON_MYSQL =
  process.arch === 'arm64'
    ? [
        'test/**/*.services.test.ts',
        'test/replication/{scenarios,every-type}.both.test.ts',
        'test/mysql/snapshot/locking.both.test.ts',
      ]
    : ['test/**/*.{both,services}.test.ts'];

// `*.both.test.ts` runs against MariaDB in the core project, and against MySQL in the services project.
export default defineConfig({
  test: {
    maxWorkers: 3,
    reporters: ['default', './test/support/totals-reporter.ts'],
    projects: [
      { test: { ...shared, name: 'core', include: ['test/**/*.test.{ts,tsx}'], exclude: ['**/*.services.test.ts'] } },
      {
        test: {
          ...shared,
          name: 'services',
          include: ON_MYSQL,
          env: { TEST_FLAVOR: 'mysql' },
          testTimeout: 240_000,
        },
      },
    ],
  },
});
