import type { Random } from './random.ts';
import type { Design, Reference } from './tables.ts';

function table(name: string, columns: string[], more: Partial<Design> = {}): Design {
  return { name, columns: [...columns, 'note'], key: ['id'], unique: null, references: [], ...more };
}

function refer(columns: string[], parent: string, more: Partial<Reference> = {}): Reference {
  return { columns, parent, parentColumns: ['id'], onDelete: 'cascade', onUpdate: 'cascade', ...more };
}

const anyRule = (random: Random): Partial<Reference> => ({
  onDelete: random.pick(['cascade', 'cascade', 'cascade', 'set null', 'restrict']),
  onUpdate: random.pick(['cascade', 'cascade', 'restrict']),
});

/** The databases that a schedule can have. Parents come before their children. */
export const DESIGNS = {
  plain: () => [table('orders', ['id']), table('sellers', ['id'])],

  unique: () => [table('seats', ['id', 'code'], { unique: 'code' })],

  levels: (random: Random) => [
    table('tops', ['id']),
    table('middles', ['id', 'top'], { references: [refer(['top'], 'tops', anyRule(random))] }),
    table('leaves', ['id', 'middle'], { references: [refer(['middle'], 'middles', anyRule(random))] }),
    ...(random.chance(0.3) ? [table('buds', ['id', 'leaf'], { references: [refer(['leaf'], 'leaves')] })] : []),
  ],

  /** A cascade changes the children's own keys. */
  compound: () => [
    table('orders', ['id']),
    table('lines', ['order', 'n'], { key: ['order', 'n'], references: [refer(['order'], 'orders')] }),
    table('parts', ['id', 'order', 'n'], {
      references: [refer(['order', 'n'], 'lines', { parentColumns: ['order', 'n'] })],
    }),
  ],

  /** References go to a unique column that is not the key, and that a cascade changes in turn. */
  coded: (random: Random) => [
    table('users', ['id', 'code'], { unique: 'code' }),
    table('cards', ['id', 'code'], {
      unique: 'code',
      references: [refer(['code'], 'users', { ...anyRule(random), parentColumns: ['code'] })],
    }),
    table('charges', ['id', 'card'], {
      references: [refer(['card'], 'cards', { ...anyRule(random), parentColumns: ['code'] })],
    }),
  ],

  /** InnoDB refuses an update that would cascade into its own table. */
  tree: (random: Random) => [
    table('nodes', ['id', 'up'], {
      references: [refer(['up'], 'nodes', { ...anyRule(random), onUpdate: 'restrict' })],
    }),
    ...(random.chance(0.5) ? [table('labels', ['id', 'node'], { references: [refer(['node'], 'nodes')] })] : []),
  ],
} satisfies Record<string, (random: Random) => Design[]>;
