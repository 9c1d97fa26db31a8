import type { MysqlAddress } from '../../src/mysql/address.ts';
import { BadValue } from './mistake.ts';
import { parseHost, parseTls, type Surroundings, splitUrl, TLS_OPTIONS, type UrlKind } from './url.ts';

const MYSQL: UrlKind = {
  schemes: ['mysql', 'mariadb'],
  form: 'mysql://USER:PASSWORD@HOST:PORT/DATABASE',
  options: TLS_OPTIONS,
};

export function parseMysqlUrl(template: string, { env, folder }: Surroundings): MysqlAddress {
  const { user, password, hosts, path: database, options } = splitUrl(template, env, MYSQL);
  if (user === '') {
    throw new BadValue(`names no user. Write ${MYSQL.form}, and keep a password with spaces or symbols in a variable.`);
  }
  if (database === '') throw new BadValue('names no database. End the URL with /DATABASE.');
  return { ...parseHost(hosts, 3306), user, password, database, tls: parseTls(options, folder, 'preferred') };
}
