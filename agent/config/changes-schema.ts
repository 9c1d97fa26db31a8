import { z } from 'zod';
import { isPlainMap } from './document.ts';
import { byForm, type Fields } from './fields.ts';
import { type FileChanges, fileChangesSchema } from './file-changes-schema.ts';
import { type KafkaChanges, kafkaChangesSchema } from './kafka-changes-schema.ts';
import { type ShippedChanges, shippedChangesSchema } from './shipped-changes-schema.ts';

export type Changes = KafkaChanges | ShippedChanges | FileChanges;

export function changesSchema(field: Fields) {
  const forms = Object.entries({ kafka: kafkaChangesSchema, shipped: shippedChangesSchema, files: fileChangesSchema });
  return byForm<Changes>((input) => {
    const [only, ...others] = forms.filter(([name]) => isPlainMap(input) && name in input);
    return only && others.length === 0
      ? only[1](field)
      : z.never('must be a map with just one of kafka, shipped and files.');
  });
}
