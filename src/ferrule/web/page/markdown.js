"use strict";
// Markdown as DOM nodes. No text is ever parsed as HTML, and an image becomes a link.

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter(Boolean));
  return node;
}

const MAX_DEPTH = 12;
// Each span is bounded, so that markers which never close cost little.
const SPAN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<ticks>`{1,3})(?<code>[^`].{0,999}?)\k<ticks>(?!`)/,
    /(?<image>!?)\[(?<label>[^[\]]{0,300})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"]{0,200}")?\)/,
    /(?<address>https?:\/\/[^\s<>]{0,2000}[^\s<>.,;:!?)'"*])/,
    /\*\*(?<strong>\S.{0,499}?)\*\*(?!\*)/,
    /~~(?<del>\S.{0,499}?)~~/,
    /\*(?<em>[^\s*](?:[^*]{0,499}[^\s*])?)\*/,
    /\b_(?<underscored>[^\s_][^_]{0,499})_\b/,
  ].map((pattern) => pattern.source).join("|"),
  "gs",
);
const FENCE = /^\s*(`{3,}(?=[^`]*$)|~{3,})/;
const HEADING = /^(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;

function link(target, children) {
  if (!/^(https?:\/\/|mailto:)/i.test(target)) return element("span", {}, children);
  return element("a", { href: target, title: target, target: "_blank", rel: "noopener noreferrer" }, children);
}

function spans(text, depth = 0) {
  if (depth > MAX_DEPTH) return [text];
  const nodes = [];
  let end = 0;
  for (const match of text.matchAll(SPAN)) {
    const found = match.groups;
    nodes.push(text.slice(end, match.index));
    end = match.index + match[0].length;
    if (found.escaped) nodes.push(found.escaped);
    else if (found.code) nodes.push(element("code", {}, found.code));
    else if (found.image) nodes.push(link(found.target, `[Image: ${found.label || found.target}]`));
    else if (found.target) nodes.push(link(found.target, spans(found.label || found.target, depth + 1)));
    else if (found.address) nodes.push(link(found.address, found.address));
    else {
      const tag = found.strong ? "strong" : found.del ? "del" : "em";
      nodes.push(element(tag, {}, spans(found.strong ?? found.del ?? found.em ?? found.underscored, depth + 1)));
    }
  }
  return [...nodes, text.slice(end)];
}

function tableRow(line, tag) {
  const cells = line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/);
  return element("tr", {}, cells.map((cell) => element(tag, {}, spans(cell.trim()))));
}

function markdown(text, depth = 0) {
  if (depth > MAX_DEPTH) return [element("p", {}, text)];
  const lines = text.split(/\r?\n/);
  const blocks = [];
  let at = 0;

  function takeWhile(belongs) {
    const start = at;
    while (at < lines.length && belongs(lines[at])) at++;
    return lines.slice(start, at);
  }

  function isTable() {
    const below = lines[at + 1] ?? "";
    return lines[at].includes("|") && /^[ |:-]+$/.test(below) && below.includes("-") && below.includes("|");
  }

  function list([, indent, number]) {
    const node = number ? element("ol", { start: Number(number) }) : element("ul");
    const isInside = (line) => !line.trim() || line.search(/\S/) > indent.length;
    for (let item; (item = lines[at]?.match(ITEM)) && !item[2] === !number; ) {
      const first = lines[at++].slice(item[0].length);
      const rest = takeWhile(isInside).map((line) => line.slice(Math.min(item[0].length, line.search(/\S|$/))));
      node.append(element("li", {}, markdown([first, ...rest].join("\n"), depth + 1)));
    }
    return node;
  }

  while (at < lines.length) {
    const line = lines[at];
    let match;
    if (!line.trim()) {
      at++;
    } else if ((match = line.match(FENCE))) {
      at++;
      const code = takeWhile((each) => !each.trim().startsWith(match[1]));
      blocks.push(element("pre", {}, element("code", {}, code.join("\n"))));
      at++;
    } else if ((match = line.match(HEADING))) {
      blocks.push(element(`h${Math.min(match[1].length + 1, 6)}`, {}, spans(match[2])));
      at++;
    } else if (RULE.test(line)) {
      blocks.push(element("hr"));
      at++;
    } else if (QUOTE.test(line)) {
      const quoted = takeWhile((each) => QUOTE.test(each)).map((each) => each.replace(QUOTE, ""));
      blocks.push(element("blockquote", {}, markdown(quoted.join("\n"), depth + 1)));
    } else if ((match = line.match(ITEM))) {
      blocks.push(list(match));
    } else if (isTable()) {
      at += 2;
      const rows = takeWhile((each) => each.includes("|")).map((each) => tableRow(each, "td"));
      blocks.push(element("table", {}, tableRow(line, "th"), rows));
    } else {
      at++;
      const beginsBlock = (each) => [FENCE, HEADING, RULE, QUOTE, ITEM].some((pattern) => pattern.test(each));
      const rest = takeWhile((each) => each.trim() && !beginsBlock(each) && !isTable());
      blocks.push(element("p", {}, spans([line, ...rest].join("\n"))));
    }
  }
  return blocks;
}
