import { hash, timingSafeEqual } from 'node:crypto';
import { Hono } from 'hono';
import type { Agent } from '../agent.ts';
import type { ErrorBody } from '../control/api.ts';
import { addForceSyncRoutes } from '../control/routes/force-sync.ts';
import { addHealthRoutes } from '../control/routes/health.ts';
import { addRampQuestions } from '../control/routes/publish.ts';
import { handleFailures } from '../control/routes.ts';

const UNAUTHORIZED = {
  code: 'unauthorized',
  message: 'The request has no valid token.',
  next: 'Send the header "Authorization: Bearer TOKEN", with http.token from the config.',
};

/** Digests have one length, so comparing them tells nothing about the token's. */
const digest = (bytes: Buffer) => hash('sha256', bytes, 'buffer');

/** All that is served over TCP. Steering stays on the socket. */
export function httpRoutes(agent: Agent, token: string): Hono {
  const expected = digest(Buffer.from(token.trim()));
  const app = new Hono();
  app.use(async (c, next) => {
    const given = /^Bearer +(.*)$/is.exec(c.req.header('Authorization') ?? '')?.[1] ?? '';
    // A header arrives with one character for each byte.
    if (timingSafeEqual(digest(Buffer.from(given, 'latin1')), expected)) return next();
    return c.json<ErrorBody>({ error: UNAUTHORIZED }, 401, { 'WWW-Authenticate': 'Bearer' });
  });
  handleFailures(
    app,
    agent,
    'This port serves only metrics, health, forceSync and questions to a ramp. The rest is on the control socket.',
  );
  addHealthRoutes(app, agent);
  const versioned = app.basePath('/v1');
  addHealthRoutes(versioned, agent);
  addForceSyncRoutes(versioned, agent);
  addRampQuestions(versioned, agent);
  return app;
}
