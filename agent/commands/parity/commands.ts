import type { Command } from 'commander';
import type { Action } from '../options.ts';

export function addParityCommands(_program: Command, _action: Action): void {}
