import { Fault } from '../../change/fault.ts';
import { describeKafka, type KafkaAddress } from '../address.ts';
import type { Part } from './position.ts';

export const topicMissing = (address: KafkaAddress, topic: string): Fault =>
  new Fault({
    kind: 'transient',
    code: 'topic_missing',
    message: `There is no topic ${describeKafka({ ...address, topics: [topic] })}.`,
    next: 'Create it, or correct its name in the config.',
  });

export const topicNotCreated = (topic: string, reason: string): Fault =>
  new Fault({
    kind: 'fatal',
    code: 'topic_missing',
    message: `Topic ${topic} does not exist, and the cluster refuses to create it: ${reason.replace(/\.$/, '')}.`,
    next: 'Create it with one partition and cleanup.policy=compact, then run `tandem resume`.',
  });

export const noteTooLarge = (topic: string): Fault =>
  new Fault({
    kind: 'fatal',
    code: 'note_too_large',
    message: `Topic ${topic} refuses a record for its size, so no offset after it is committed.`,
    next: "Raise that topic's max.message.bytes, then run `tandem resume`.",
  });

export const topicGap = (part: Part, offset: number): Fault =>
  new Fault({
    kind: 'gap',
    code: 'topic_gap',
    message: `Partition ${part} no longer has offset ${offset}, which is the next to apply: retention has removed it, or the topic was cut back or made anew.`,
    next: 'Copy everything again with `tandem resync PIPELINE`.',
  });

export const groupRefused = (group: string, reason: string, next: string): Fault =>
  new Fault({ kind: 'fatal', code: 'group_refused', message: `Tandem cannot join group ${group}: ${reason}.`, next });

export const databasesMixed = (table: string, one: string, other: string): Fault =>
  new Fault({
    kind: 'fatal',
    code: 'databases_mixed',
    message: `The messages are of two databases, ${one} and ${other}, and both would be written to the target's tables, such as ${table}.`,
    next: 'Name the one to copy as `changes.database`, or list several to merge them.',
  });
