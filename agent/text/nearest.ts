import { distance } from 'fastest-levenshtein';

const simplify = (name: string) => name.toLowerCase().replace(/[-_ ]/g, '');

/** The valid name that `given` most likely stands for, if any is close. */
export function nearest(given: string, names: readonly string[]): string | undefined {
  const wanted = simplify(given.slice(0, 100));
  const close = names
    .map((name) => ({ name, simple: simplify(name), edits: distance(wanted, simplify(name)) }))
    .filter(({ simple, edits }) => {
      const sharesStart = wanted.length >= 3 && (simple.startsWith(wanted) || wanted.startsWith(simple));
      return sharesStart || edits <= Math.min(wanted.length - 1, Math.max(2, wanted.length / 3));
    });
  return close.sort((a, b) => a.edits - b.edits)[0]?.name;
}

/** `a, b or c` */
export function alternatives(names: readonly string[]): string {
  return names.length < 2 ? names.join('') : `${names.slice(0, -1).join(', ')} or ${names.at(-1)}`;
}

/** A sentence that leads from a wrong name to a right one. */
export function suggest(given: string, names: readonly string[]): string {
  const name = nearest(given, names);
  return name === undefined ? `Use ${alternatives(names)}.` : `Did you mean ${name}?`;
}
