import stringWidth from 'string-width';

const CELL = { width: 9, height: 19 };
const MARGIN = 16;
const FONTS = "'DejaVu Sans Mono', Menlo, Consolas, 'Liberation Mono', NanumGothicCoding, monospace";
const BACKGROUND = '#14171c';
const COLOURS: Record<number, string> = { 31: '#f47067', 32: '#6bcb77', 33: '#e8c35a', 36: '#56c2d6', 39: '#d5dae2' };
const PLAIN = { colour: COLOURS[39], bold: false, dim: false, inverse: false };
const CHANGES: Record<number, Partial<typeof PLAIN>> = {
  0: PLAIN,
  1: { bold: true },
  2: { dim: true },
  7: { inverse: true },
  22: { bold: false, dim: false },
  27: { inverse: false },
};
/** A braille character's bits, as the column and row of their dots. */
const DOTS = ['00', '01', '02', '10', '11', '12', '03', '13'];
/** Lines and blocks as paths from the middle of their cell, so that they join whatever the reader's font is. */
const [W, H] = [CELL.width / 2, CELL.height / 2];
const LINES: Record<string, string> = {
  '─': `m${-W} 0h${2 * W}`,
  '│': `m0 ${-H}v${2 * H}`,
  '╭': `m${W} 0q${-W} 0 ${-W} ${H}`,
  '╮': `m${-W} 0q${W} 0 ${W} ${H}`,
  '╰': `m${W} 0q${-W} 0 ${-W} ${-H}`,
  '╯': `m${-W} 0q${W} 0 ${W} ${-H}`,
};
const BLOCKS: Record<string, number> = { '█': 1, '░': 0.4 };

const escapeXml = (text: string) => text.replace(/[<>&]/g, (character) => `&#${character.charCodeAt(0)};`);

/** Draws text of one style, starting at a cell. */
function drawRun(text: string, column: number, row: number, { colour, bold, dim, inverse }: typeof PLAIN): string {
  const top = MARGIN + row * CELL.height;
  const box = (left: number, cells: number, more: string) =>
    `<rect x="${left}" y="${top}" width="${cells * CELL.width}" height="${CELL.height}" fill="${colour}"${more}/>`;
  let left = MARGIN + column * CELL.width;
  const shapes = inverse ? [box(left, stringWidth(text), '')] : [];
  const drawn = { lines: '', dots: '', letters: '', places: [] as number[] };
  for (const character of text) {
    const bits = character.codePointAt(0) - 0x2800;
    if (character in LINES) drawn.lines += `M${left + W} ${top + H}${LINES[character]}`;
    else if (character in BLOCKS) shapes.push(box(left, 1, ` opacity="${BLOCKS[character]}"`));
    else if (bits >= 0 && bits < 256) {
      for (const [x, y] of DOTS.filter((_, bit) => bits & (1 << bit)))
        drawn.dots += `M${left + 2 + Number(x) * W} ${top + 2 + (Number(y) * H) / 2}h.1`;
    } else if (character !== ' ') {
      drawn.letters += character;
      drawn.places.push(left);
    }
    left += stringWidth(character) * CELL.width;
  }
  const ink = inverse ? BACKGROUND : colour;
  const faint = dim ? ' opacity=".55"' : '';
  if (drawn.lines) shapes.push(`<path d="${drawn.lines}" stroke="${ink}" fill="none"${faint}/>`);
  if (drawn.dots)
    shapes.push(`<path d="${drawn.dots}" stroke="${ink}" stroke-width="2.6" stroke-linecap="round"${faint}/>`);
  if (drawn.letters) {
    const style = `fill="${ink}"${bold ? ' font-weight="bold"' : ''}${faint}`;
    shapes.push(`<text x="${drawn.places.join(' ')}" y="${top + 14}" ${style}>${escapeXml(drawn.letters)}</text>`);
  }
  return shapes.join('');
}

/** An SVG of what `tmux capture-pane -e` gives. */
export function terminalPicture(screen: string, columns: number): string {
  let style = PLAIN;
  const rows = screen.split('\n').map((line, row) => {
    let column = 0;
    const runs = `\x1b[m${line}`.split('\x1b[').slice(1);
    return runs
      .map((run) => {
        const [, codes, text] = /^([\d;]*)m(.*)$/.exec(run);
        for (const code of codes.split(';').filter(Boolean).map(Number))
          style = { ...style, ...CHANGES[code], ...(code in COLOURS && { colour: COLOURS[code] }) };
        column += stringWidth(text);
        return drawRun(text, column - stringWidth(text), row, style);
      })
      .join('');
  });
  const [width, height] = [columns * CELL.width + 2 * MARGIN, rows.length * CELL.height + 2 * MARGIN];
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}" font-family="${FONTS}" font-size="15">
<rect width="100%" height="100%" rx="8" fill="${BACKGROUND}"/>
${rows.join('\n')}
</svg>
`;
}
