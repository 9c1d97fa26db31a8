import type { Command } from 'commander';
import type { Action } from '../options.ts';

export function addPublishCommands(_program: Command, _action: Action): void {}
