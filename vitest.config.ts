import { defineConfig } from 'vitest/config';

const shared = { globalSetup: 'test/support/global-setup.ts', testTimeout: 90_000, hookTimeout: 180_000 };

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
          include: ['test/**/*.{both,services}.test.ts'],
          env: { TEST_FLAVOR: 'mysql' },
          testTimeout: 240_000,
        },
      },
    ],
  },
});
