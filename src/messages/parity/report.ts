export const SIDES = ['old', 'new'] as const;
export type Side = (typeof SIDES)[number];
export const otherSide = (side: Side): Side => (side === 'old' ? 'new' : 'old');

/** Each counts messages. */
export const FINDING_KINDS = [
  'missing',
  'duplicate',
  'unexpected',
  'different',
  'out_of_order',
  'scattered',
  'exposed',
  'unreadable',
] as const;
export type FindingKind = (typeof FINDING_KINDS)[number];

/** The counts that are no findings. */
export const OTHER_COUNTS = [
  'old_messages',
  'new_messages',
  'compared',
  'late',
  'old_repeats',
  'other_partition',
] as const;
export type Counts = Record<FindingKind | (typeof OTHER_COUNTS)[number], number>;

export const findingCount = (counts: Readonly<Counts>): number =>
  FINDING_KINDS.reduce((sum, kind) => sum + counts[kind], 0);

export type FieldKind = 'missing' | 'extra' | 'retyped' | 'changed' | 'exposed';

/** All of its text is safe to keep and show. */
export interface FieldFinding {
  readonly kind: FieldKind;
  readonly path: string;
  /** Null where the field is absent. */
  readonly old: string | null;
  readonly new: string | null;
}

export interface FieldGroup {
  readonly kind: FieldKind;
  readonly path: string;
  /** Of messages, however often each has the path. */
  readonly count: number;
  readonly samples: readonly ({ readonly id: string } & Pick<FieldFinding, 'old' | 'new'>)[];
}

export interface MessageSample {
  /** Null for a message that has none. */
  readonly id: string | null;
  readonly side: Side;
  readonly partition: number;
  readonly offset: number;
  readonly detail: string | null;
}

export interface Details {
  /** The most frequent first. */
  readonly fields: readonly FieldGroup[];
  /** The earliest of each kind. */
  readonly samples: Readonly<Record<FindingKind, readonly MessageSample[]>>;
}
