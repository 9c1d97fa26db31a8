import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { type MysqlAddress, TLS_MODES } from '../../src/mysql/address.ts';
import type { State } from '../../src/state/state.ts';
import type { CopyConfig } from '../config/config.ts';

/** It leaves out the password and the client's key, and parsing drops them. */
const pastTarget = z.object({
  host: z.string(),
  port: z.number(),
  user: z.string(),
  database: z.string(),
  tls: z.object({ mode: z.enum(TLS_MODES), ca: z.string().exactOptional() }),
});
export type PastTarget = z.infer<typeof pastTarget>;

const record = z.object({ targets: z.array(pastTarget).default([]) });
const documentOf = (state: State, pipeline: string) => state.pipeline(pipeline).document('targets', record);

/** Keeps where a pipeline writes, so that its claims can be found once the config no longer says. */
export function rememberTargets(state: State, { settings, targets }: CopyConfig): void {
  const document = documentOf(state, settings.name);
  const now = record.parse({ targets });
  if (!isDeepStrictEqual(now, document.value)) document.update(now);
}

/** Only those that the pipeline got as far as starting on. */
export const pastTargets = (state: State, pipeline: string): PastTarget[] =>
  documentOf(state, pipeline).value.targets.filter(
    (_, shard) => state.pipeline(pipeline, shard).record.sourceName !== null,
  );

/** The ways to log in to a past target, the likeliest first. A password goes only to the server that it is for. */
export function loginsFor(past: PastTarget, known: readonly MysqlAddress[], password: string | null): MysqlAddress[] {
  const onServer = known
    .filter(({ host, port }) => host === past.host && port === past.port)
    .map((address) => ({ ...address, database: past.database }));
  return [
    ...(password === null ? [] : [{ ...past, password }]),
    ...onServer.filter(({ user }) => user === past.user),
    ...onServer.filter(({ user }) => user !== past.user),
    { ...past, password: '' },
  ];
}
