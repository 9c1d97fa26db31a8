import { Box, Text, useApp, usePaste, useWindowSize } from 'ink';
import { useState } from 'react';
import { formatDuration, visible } from '../agent/control/api.ts';
import type { ControlClient } from '../agent/control/client.ts';
import { KEYS, useKeys } from './keys.ts';
import { Headline } from './parts/headline.tsx';
import { Field, Line } from './parts/line.tsx';
import { useAgent } from './use-agent.ts';
import { overview } from './views/overview.tsx';

export interface ConsoleOptions {
  readonly readOnly: boolean;
  /** For a console that owns its agent: a line above the footer, and what `q` does in place of detaching. */
  readonly host?: { readonly note: string; readonly quitLabel: string };
}

const MIN_COLUMNS = 64;
const MIN_ROWS = 14;

// While this is on, pasted text presses no keys.
const ignorePaste = () => {};

/** The frame around a view: title, headline, help and footer. */
export function Console({ client, options }: { readonly client: ControlClient; readonly options: ConsoleOptions }) {
  const { readOnly, host } = options;
  const link = useAgent(client);
  const { columns, rows } = useWindowSize();
  const { exit } = useApp();
  const [showsHelp, showHelp] = useState(false);
  const fits = columns >= MIN_COLUMNS && rows >= MIN_ROWS;
  usePaste(ignorePaste);
  useKeys({ quit: () => exit() });
  useKeys({ help: () => showHelp((shown) => !shown), back: () => showHelp(false) }, fits);

  const { status, stale } = link;
  const view = overview;
  const bodyHeight = rows - (host ? 5 : 4);
  const hints = [
    ...(showsHelp ? [[KEYS.back.label, 'back']] : [...view.hints, [KEYS.help.label, 'help']]),
    [KEYS.quit.label, host?.quitLabel ?? 'detach'],
  ];
  // A lost connection needs no explaining; being refused one does.
  const problem = stale?.problem && (!status || stale.problem.code === 'permission_denied') ? stale.problem : null;
  const showsView = !showsHelp && !problem;

  return (
    <Box flexDirection="column" width={columns} height={rows} overflow="hidden">
      {!fits && (
        <Text>{`Too small at ${columns}×${rows}: the console needs ${MIN_COLUMNS}×${MIN_ROWS}. q leaves.`}</Text>
      )}
      <Box display={fits ? 'flex' : 'none'} flexDirection="column">
        <Box height={1} flexShrink={0} columnGap={2}>
          <Box flexShrink={0}>
            <Text bold>Tandem{status && ` ${visible(status.version)}`}</Text>
          </Box>
          <Box flexGrow={1} flexBasis={0}>
            <Text dimColor wrap="truncate-start">
              {visible(status?.config ?? client.socketPath)}
            </Text>
          </Box>
          {readOnly && <Text bold>read-only</Text>}
          {status && <Text dimColor>up {formatDuration(Math.max(1, Math.floor(status.uptime_ms / 1000)) * 1000)}</Text>}
        </Box>
        <Headline link={link} />
        <Box flexDirection="column" marginTop={1} height={bodyHeight} flexShrink={0} overflow="hidden">
          {showsHelp &&
            Object.values(KEYS).map(({ label, help }) => (
              <Field key={label} label={label}>
                {help}
              </Field>
            ))}
          {!showsHelp && problem && (
            <>
              <Field label="Problem">{visible(problem.message)}</Field>
              <Field label="Next">{visible(problem.next)}</Field>
            </>
          )}
          <Box display={showsView ? 'flex' : 'none'} flexDirection="column">
            {status && (
              <view.Body
                status={status}
                isStale={stale !== null}
                isActive={fits && showsView}
                width={Math.max(columns, MIN_COLUMNS)}
                height={Math.max(bodyHeight, MIN_ROWS - 5)}
              />
            )}
          </Box>
        </Box>
        {host && (
          <Line>
            <Text dimColor>{visible(host.note)}</Text>
          </Line>
        )}
        <Line>
          {hints.map(([key, does]) => (
            <Text key={key}>
              <Text bold>{key}</Text> {`${does}   `}
            </Text>
          ))}
        </Line>
      </Box>
    </Box>
  );
}
