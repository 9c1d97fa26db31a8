import { describeAddress, type ServerAddress } from '../../../model/address.ts';
import { Fault, type FaultKind, type Recovery, ServerError } from '../../../model/fault.ts';

/** A fault that the server reported. */
export class ServerFault extends ServerError {
  /** 0 for an error that a SIGNAL raised, because a trigger can choose any number. */
  readonly errno: number;
  /** The server's own words. */
  readonly serverMessage: string;

  constructor(errno: number, serverMessage: string, address: ServerAddress, sqlState = 'HY000') {
    const isSignalled = !SERVER_STATES.test(sqlState);
    const { kind, code, next, recovery }: Omit<ErrorClass, 'errnos'> = isSignalled
      ? ROW_REJECTED
      : classOf(errno, sqlState);
    super({
      kind,
      code,
      next,
      recovery,
      message: `${describeAddress(address)} answered: ${serverMessage} (error ${errno}).`,
    });
    this.errno = isSignalled ? 0 : errno;
    this.serverMessage = serverMessage;
  }
}

export const DATABASE_DENIED = 1044;
export const UNKNOWN_DATABASE = 1049;
export const TABLE_DENIED = 1142;
export const NO_SUCH_TABLE = 1146;

export function hasErrno(error: unknown, ...errnos: number[]): error is ServerFault {
  return error instanceof ServerFault && errnos.includes(error.errno);
}

/** Returns a `catch` handler that turns these server errors into `fallback`, and rethrows any other. */
export function fallbackOn<T>(errnos: readonly number[], fallback: T): (error: unknown) => T {
  return (error) => {
    if (hasErrno(error, ...errnos)) return fallback;
    throw error;
  };
}

/** The server has stepped down or is shutting down. A new connection to its address may reach the new primary. */
export const isFailover = (error: unknown): boolean =>
  error instanceof ServerFault && (error.code === 'server_read_only' || error.code === 'server_unavailable');

interface ErrorClass {
  readonly kind: FaultKind;
  readonly code: string;
  readonly next: string;
  readonly recovery?: Recovery;
  readonly errnos: readonly number[];
  /** The SQLSTATEs that put an error in this class when no class lists its number. */
  readonly states?: RegExp;
}

/** The SQLSTATE classes that servers and proxies use. Any other, such as 45, comes from a SIGNAL statement. */
const SERVER_STATES = /^(0[0-8AKZ]|2[0-58F]|3[5D]|4[024]|70|HY|S[01R]|XA)/;

const ROW_REJECTED: ErrorClass = {
  kind: 'row',
  code: 'row_rejected',
  next: 'Change the target so that it accepts the row.',
  errnos: [
    1048, 1118, 1138, 1172, 1197, 1235, 1242, 1263, 1264, 1265, 1267, 1270, 1271, 1292, 1300, 1364, 1365, 1366, 1367,
    1406, 1411, 1416, 1441, 1451, 1452, 1526, 1591, 1644, 1690, 1748, 1918, 1977, 3037, 3140, 3141, 3144, 3146, 3156,
    3157, 3548, 3616, 3617, 3643, 3751, 3752, 3819, 3854, 3903, 3904, 3905, 3906, 3907, 3988, 4025, 4078,
  ],
  states: /^(02|2[0-3]|44)/,
};

const ERROR_CLASSES: readonly ErrorClass[] = [
  {
    kind: 'transient',
    code: 'server_busy',
    next: 'Look for a long transaction or a lock on that server.',
    recovery: 'retry',
    errnos: [1020, 1205, 1206, 1213, 1317, 1614, 1637, 1689, 1969, 3024, 3058, 3101],
    states: /^(40|70|XA10)/,
  },
  {
    kind: 'transient',
    code: 'server_unavailable',
    next: 'Check that the server is up and has connections to spare.',
    recovery: 'retry',
    errnos: [
      1037, 1038, 1040, 1041, 1047, 1053, 1135, 1152, 1158, 1159, 1160, 1161, 1184, 1203, 1226, 1927, 3169, 4031,
      // offline_mode, and a member that is joining or leaving its replication group.
      3032, 3100, 3168, 3796, 3797, 3798, 3799,
      // MySQL Router and ProxySQL, when they have no server to hand the request to.
      2002, 2003, 2006, 2013, 2055, 9001,
    ],
    states: /^08/,
  },
  {
    kind: 'transient',
    code: 'server_read_only',
    next: 'Point the address at the primary, or make the server writable.',
    recovery: 'retry',
    errnos: [1290, 1792, 1836, 1874, 3989],
    states: /^25006/,
  },
  {
    kind: 'transient',
    code: 'server_disk_full',
    next: 'Free some disk space on that server.',
    recovery: 'retry',
    errnos: [3, 1021, 1026, 1030, 1114, 1180, 1598],
  },
  {
    kind: 'clash',
    code: 'unique_clash',
    next: 'Drop that unique index on the target, or change one of the rows on the source.',
    errnos: [1022, 1062, 1169, 1586, 1859],
  },
  ROW_REJECTED,
  {
    // A source gives this too, when it cannot send a large JSON document.
    kind: 'row',
    code: 'row_rejected',
    next: 'Raise max_allowed_packet on that server.',
    errnos: [1301],
  },
  {
    kind: 'schema',
    code: 'schema_changed',
    next: 'Run `tandem check` to compare the two schemas.',
    errnos: [1054, 1146, 1176, 1412, 1906, 3105],
  },
  {
    kind: 'fatal',
    code: 'login_refused',
    next: "Correct the user or password in the config's URL, or in the variable that it names.",
    errnos: [1045, 1129, 1130, 1251, 1698, 1820, 1862, 3118, 3159, 3955, 4151],
    states: /^28/,
  },
  {
    // MySQL picks a random plugin for a user that does not exist, so as not to give that away.
    kind: 'fatal',
    code: 'login_refused',
    next: "Check that the URL's user exists. If it does, alter it to use caching_sha2_password.",
    errnos: [1524],
  },
  {
    kind: 'fatal',
    code: 'privilege_missing',
    next: 'Run `tandem check`, which prints the GRANT statement to run.',
    errnos: [1044, 1142, 1143, 1227],
  },
  {
    kind: 'fatal',
    code: 'database_missing',
    next: "Correct the database name in the config's URL, or make it with CREATE DATABASE.",
    errnos: [1049],
  },
];

/** Not transient, because callers have fallbacks for a refused statement. The supervisor still retries it. */
const UNKNOWN_ERROR = {
  kind: 'fatal',
  code: 'server_error',
  next: 'Fix the cause on that server.',
} as const;

const classOf = (errno: number, sqlState: string) =>
  ERROR_CLASSES.find(({ errnos }) => errnos.includes(errno)) ??
  ERROR_CLASSES.find(({ states }) => states?.test(sqlState)) ??
  UNKNOWN_ERROR;

function loginFault(address: ServerAddress, plugin: string): Fault {
  const asks = `${describeAddress(address)} asks for a login by ${plugin}`;
  const other = 'Give Tandem a user that is identified with caching_sha2_password or mysql_native_password.';
  const words =
    plugin === CLEARTEXT_PLUGIN
      ? {
          message: `${asks}, which sends the password itself. Tandem does that only once it has checked the server's certificate.`,
          next: `Add ssl-mode=verify_identity to the config's URL, with ssl-ca for a private authority. Or: ${other}`,
        }
      : { message: `${asks}, which Tandem does not support.`, next: other };
  return new Fault({ kind: 'fatal', code: 'login_refused', ...words });
}

export const tlsNotOffered = (address: ServerAddress): Fault =>
  new Fault({
    kind: 'fatal',
    code: 'tls_failed',
    message: `${describeAddress(address)} offers no TLS, so rows would cross the network in plain text.`,
    next: "Check ssl-mode in the config's URL. Turn on TLS on that server, or accept plain text with ssl-mode=disabled.",
  });

const CLEARTEXT_PLUGIN = 'mysql_clear_password';

const TLS_CODE = /CERT|SSL|TLS|SIGNATURE/;

/** Turns whatever the driver or the socket threw into a fault. */
export function connectionFault(error: unknown, address: ServerAddress): Fault {
  if (error instanceof Fault) return error;
  const { errno, code, message, sqlState } = error as Partial<NodeJS.ErrnoException & { sqlState: string }>;
  if (errno !== undefined && errno > 0) return new ServerFault(errno, message ?? '', address, sqlState || undefined);
  // The driver has no code for a plugin that it lacks.
  const plugin =
    code === 'MYSQL_CLEAR_PASSWORD_NOT_ENABLED' ? CLEARTEXT_PLUGIN : /unknown plugin (\w+)/.exec(message ?? '')?.[1];
  if (plugin) return loginFault(address, plugin);
  // The driver gives every failed TLS handshake the same code, even if the connection was only cut.
  if (TLS_CODE.test(code ?? '') && !/disconnected|ECONNRESET|EPIPE/.test(message ?? '')) {
    return new Fault({
      kind: 'fatal',
      code: 'tls_failed',
      message: `TLS with ${describeAddress(address)} failed: ${message}.`,
      next: "Check ssl-mode and ssl-ca in the config's URL against the server's certificate.",
      cause: error,
    });
  }
  return new Fault({
    kind: 'transient',
    code: 'unreachable',
    message: `Cannot reach ${describeAddress(address)}: ${(message || code)?.replace(/\.$/, '')}.`,
    next: "Check the host and port in the config's URL, and that the server is up.",
    cause: error,
  });
}
