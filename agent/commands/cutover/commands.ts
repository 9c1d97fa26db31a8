import type { Command } from 'commander';
import type { Action } from '../options.ts';

export function addCutoverCommands(_program: Command, _action: Action): void {}
