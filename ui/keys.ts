import { type Key, useInput } from 'ink';

interface Binding {
  /** Characters, or the names of Ink's key flags. */
  readonly keys: readonly (string | keyof Key)[];
  readonly label: string;
  readonly help: string;
}

/** The one table of keys: for dispatch, the footer and the help. */
export const KEYS = {
  down: { keys: ['j', 'downArrow'], label: '↓ j', help: 'Select the next row' },
  up: { keys: ['k', 'upArrow'], label: '↑ k', help: 'Select the previous row' },
  first: { keys: ['g', 'home'], label: 'Home g', help: 'Select the first row' },
  last: { keys: ['G', 'end'], label: 'End G', help: 'Select the last row' },
  back: { keys: ['escape'], label: 'Esc', help: 'Go back' },
  help: { keys: ['?'], label: '?', help: 'Show or hide this help' },
  quit: { keys: ['q'], label: 'q', help: 'Leave the console' },
} as const satisfies Record<string, Binding>;

export type Action = keyof typeof KEYS;

const ACTION_OF = new Map<string, Action>(
  Object.entries(KEYS).flatMap(([action, { keys }]) => keys.map((key) => [key, action as Action] as const)),
);

export function useKeys(handlers: Partial<Record<Action, () => void>>, isActive = true): void {
  useInput(
    (input, key) => {
      const flags = Object.keys(key).filter((flag) => key[flag as keyof Key] === true);
      // On a slow link several characters arrive at once.
      const characters = key.ctrl || key.meta ? [] : [...input];
      for (const name of [...flags, ...characters]) {
        const action = ACTION_OF.get(name);
        if (action) handlers[action]?.();
      }
    },
    { isActive },
  );
}
