// Figures, as crates/report/src/units.rs prints them.

const DECIMALS = [0, 1, 2].map(
  (digits) =>
    new Intl.NumberFormat("en", {
      minimumFractionDigits: digits,
      maximumFractionDigits: digits,
      roundingMode: "halfEven",
      useGrouping: false,
    }),
);

function bytes(count) {
  if (count < 0) return `-${bytes(-count)}`;
  if (count < 1024) return `${Math.round(count)}B`;
  let unit = 0;
  for (; count >= 1024 * 1024; unit++) count = Math.floor(count / 1024);
  return `${DECIMALS[unit ? 2 : 1].format(count / 1024)}${"KMGTPE"[unit]}iB`;
}

function seconds(count) {
  if (count < 180) return `${DECIMALS[count < 0.1 ? 2 : count < 10 ? 1 : 0].format(count)} s`;
  return count < 7200 ? `${DECIMALS[0].format(count / 60)} min` : `${DECIMALS[1].format(count / 3600)} h`;
}

const number = new Intl.NumberFormat("en").format;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (part, whole) => `${DECIMALS[1].format((100 * part) / (whole || 1))}%`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const largest = (values) => values.reduce((most, value) => Math.max(most, value), 0);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
