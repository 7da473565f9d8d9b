// Lays a pool's chunks end to end, and a stretch of them over a line of cells, one pixel wide each.

/** The last index whose value is at most `value`. */
function lastAtMost(sorted, value) {
  let [low, high] = [0, sorted.length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (sorted[middle] <= value) low = middle;
    else high = middle - 1;
  }
  return low;
}

class Cells {
  constructor(map) {
    this.map = map;
    this.count = map.kind.length;
    this.starts = new Float64Array(this.count + 1);
    for (let at = 0; at < this.count; at++) this.starts[at + 1] = this.starts[at] + map.kinds[map.kind[at]][0];
    this.total = this.starts[this.count];
    this.runStarts = map.runs.map(([first]) => first);
    [this.from, this.to] = [0, this.total];
  }

  stack(chunk) {
    return this.map.kinds[this.map.kind[chunk]][1];
  }

  address(chunk) {
    const [first, address] = this.map.runs[lastAtMost(this.runStarts, chunk)];
    return address && `0x${(BigInt(`0x${address}`) + BigInt(this.starts[chunk] - this.starts[first])).toString(16)}`;
  }

  /** Shows `size` bytes around the offset `middle`. */
  show(middle, size) {
    size = clamp(size, Math.min(4096, this.total), this.total);
    this.from = clamp(middle - size / 2, 0, this.total - size);
    this.to = this.from + size;
  }

  /** Finds how much of each cell is in use, and the live chunk that has most of it, however small that is. */
  layOut(length) {
    this.length = length;
    this.used = new Float32Array(length);
    this.owner = new Int32Array(length).fill(-1);
    const best = new Float32Array(length);
    for (let chunk = lastAtMost(this.starts, this.from); chunk < this.count && this.starts[chunk] < this.to; chunk++) {
      if (this.stack(chunk) == null) continue;
      const [begin, end] = [this.cellOf(this.starts[chunk]), this.cellOf(this.starts[chunk + 1])];
      for (let cell = Math.floor(begin); cell < end; cell++) {
        const share = Math.min(end, cell + 1) - Math.max(begin, cell);
        this.used[cell] += share;
        if (share > best[cell]) [best[cell], this.owner[cell]] = [share, chunk];
      }
    }
  }

  cellOf(offset) {
    return clamp(((offset - this.from) / (this.to - this.from)) * this.length, 0, this.length);
  }

  offsetOf(cell) {
    return this.from + (cell / this.length) * (this.to - this.from);
  }

  chunkIn(cell) {
    if (this.owner[cell] >= 0) return this.owner[cell];
    return Math.min(this.count - 1, lastAtMost(this.starts, this.offsetOf(cell + 0.5)));
  }
}
