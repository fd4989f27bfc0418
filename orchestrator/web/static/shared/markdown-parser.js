// CommonMark with tables, and two additions for what models write: maths, and code outside backticks.

import markdownit from "../vendor/markdown-it.js";

const MAX_MATH_LINES = 200;
const MAX_DEPTH = 40;

// CommonMark would take characters out of these. Each is tried where the parser stands.
const LITERALS = [
  /(?<!\w)__[a-z][a-z\d]*(?:_[a-z\d]+)*__(?!\w)/y, // __init__
  /(?<=[A-Za-z\d)\]])\*(?=[A-Za-z\d(])/y, // a*b*c
  /\n[ \t]+/y, // a line's indentation
];
const POWER = /(?<=[A-Za-z\d)\]])\*\*(?=[A-Za-z\d(])/y; // x**2
// After C:, %HOME%, a dot or a folder's name, or as \\host.
const PATH_START = /(?<=\b[A-Za-z]:|\w%|(?:^|\s)\.\.?)\\|(?<=\w)\\[A-Za-z\d]|(?<![\w\\])\\\\\w/y;
// Only a folder's name may have spaces, and a closing ** is not part of the file's.
const PATH = /(?:\\[^\\\s`$[\]]*(?: [^\\\s`$[\]]+){0,3}(?=\\))*\\(?:\*(?!\*))?(?:[^\\\s`$[\]*]*[^\\\s`$[\]*~])?/y;

const INLINE_MATH = [
  { display: true, pattern: /\$\$([^$`]+)\$\$/y },
  { display: true, pattern: /\\\[(?!\w*\\\])((?:(?!\\\[)[^`])+?)\\\]/y }, // \[1\] is a pair of brackets
  { display: false, pattern: /\\\(((?:(?!\\\()[^`])+?)\\\)/y },
  // Pandoc's rule, which leaves "$5 and $6" and "$HOME/$USER" alone.
  { display: false, pattern: /(?<![\w$])\$(?!\s)((?:\\.|[^\\$`\n])+)(?<!\s)\$(?![\w{(])/y },
  // With spaces inside, it has to look like a formula.
  { display: false, pattern: /(?<![\w$]|\d )\$ ([A-Za-z]|(?=[^$\n]*[\\^_=])[^$`\n]+) \$(?![\w{(])/y },
];
const MATH_OPENING = /^(?:\$\$|\\\[(?!\w*\\\])|\\begin\{([a-z]+\*?)\})/;

export const parser = markdownit({ html: false, linkify: true });
parser.validateLink = isWebAddress;
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false }); // main.py is a file, not a site
parser.inline.ruler.before("newline", "math", inlineMath);
parser.inline.ruler.before("newline", "literal", literal);
parser.block.ruler.before("fence", "math", blockMath, { alt: ["paragraph", "blockquote", "list"] });
parser.block.ruler.before("table", "deep", tooDeep);

export function isWebAddress(url) {
  return /^(https?:\/\/|mailto:)/i.test(url);
}

function matchHere(pattern, state) {
  pattern.lastIndex = state.pos;
  const match = pattern.exec(state.src);
  return match && pattern.lastIndex <= state.posMax ? match : null;
}

function literal(state, silent) {
  const patterns = [...LITERALS];
  if (!state.delimiters.at(-1)?.open) patterns.push(POWER); // or else it ends **bold**text
  if (matchHere(PATH_START, state)) patterns.push(PATH);
  const text = patterns.map((pattern) => matchHere(pattern, state)).find(Boolean)?.[0];
  if (!text) return false;
  if (!silent) state.pending += text;
  state.pos += text.length;
  return true;
}

function inlineMath(state, silent) {
  for (const { display, pattern } of INLINE_MATH) {
    const match = matchHere(pattern, state);
    if (!match) continue;
    if (!silent) pushMath(state, match[1], match[0], display);
    state.pos += match[0].length;
    return true;
  }
  return false;
}

/** A formula on lines of its own, in which "- x" is no list and "=" underlines no heading. */
function blockMath(state, start, end, silent) {
  const line = (number) => state.src.slice(state.bMarks[number] + state.tShift[number], state.eMarks[number]).trimEnd();
  const [opening, environment] = MATH_OPENING.exec(line(start)) ?? [];
  if (!opening || state.sCount[start] - state.blkIndent >= 4) return false;
  const closing = environment ? `\\end{${environment}}` : { $$: "$$", "\\[": "\\]" }[opening];
  const lines = [];
  for (let number = start; number < Math.min(end, start + MAX_MATH_LINES) && !state.isEmpty(number); number++) {
    lines.push(line(number));
    const found = lines.at(-1).indexOf(closing, number === start ? opening.length : 0);
    if (found < 0) continue;
    if (found + closing.length < lines.at(-1).length) return false; // text follows, so it is in a paragraph
    if (silent) return true;
    const source = lines.join("\n");
    state.line = number + 1;
    pushMath(state, environment ? source : source.slice(2, -2), source, true).map = [start, state.line];
    return true;
  }
  return false;
}

/** The line as it is. At its own limit of nesting, the parser would drop all the text that follows. */
function tooDeep(state, start) {
  if (state.level < MAX_DEPTH) return false;
  state.line = start + 1;
  state.push("text", "", 0).content = state.getLines(start, state.line, state.blkIndent, true);
  return true;
}

function pushMath(state, tex, source, display) {
  return Object.assign(state.push("math", "", 0), { content: tex, meta: { source, display } });
}
