import { z } from 'zod';
import type { HttpSettings } from './config.ts';
import { type Fields, section } from './fields.ts';

const ADDRESS = /^(?:\[(?<v6>[^\]]+)\]|(?<name>[^:\s]+)):(?<port>\d{1,5})$/;

export function listenSchema(field: Fields) {
  return field.text.transform((text, context) => {
    const { v6, name, port } = ADDRESS.exec(text.trim())?.groups ?? {};
    const host = v6 ?? name;
    if (host && Number(port) >= 1 && Number(port) <= 65_535) return { host, port: Number(port) };
    context.addIssue({ code: 'custom', message: 'must be HOST:PORT, such as 127.0.0.1:7070.' });
    return z.NEVER;
  });
}

export function httpSchema(field: Fields) {
  return section({ listen: listenSchema(field), token: field.text }).transform(
    ({ listen, token }): HttpSettings => ({ ...listen, token }),
  );
}
