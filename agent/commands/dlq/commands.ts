import type { Command } from 'commander';
import { listDlq } from '../dlq-list.ts';
import { type Action, count, once } from '../options.ts';

export function addDlqCommands(program: Command, action: Action): void {
  program
    .command('dlq')
    .description('work with the rows that are parked')
    .command('list [pipeline]')
    .description('list unresolved entries, oldest first')
    .option('--table <table>', 'only this table', once)
    .option('--reason <reason>', 'only this reason', once)
    .option('--limit <count>', 'at most this many', count)
    .action(action(listDlq));
}
