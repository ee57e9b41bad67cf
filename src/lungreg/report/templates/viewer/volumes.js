// Unpacks and samples the volumes that report/volumes.py packs.

class Volume {
  constructor({shape, toIndex, scale, reach, isLabels}, codes) {
    [this.slices, this.rows, this.columns] = shape;
    this.toIndex = Float64Array.from(toIndex);
    this.codes = codes;
    this.reach = reach; // in voxels beyond the outermost centres
    this.isLabels = isLabels;
    this.table = Float32Array.from(
      {length: Math.max(scale.codes.at(-1) + 1, 256)},
      (_, code) => interpolate(code, scale.codes, scale.values),
    );
  }

  /** `parts` holds the packed data in base64. */
  static async unpacked(description, parts) {
    const blobs = parts.map(part => new Blob([bytesOf(part)]));
    const codes = await (description.isJpeg ? fromJpegs(blobs, description) : fromDifferences(blobs[0], description));
    const volume = new Volume(description, codes);
    if (!description.isJpeg) volume.table[0] = NaN; // in a JPEG, 0 is only the darkest value
    return volume;
  }

  /** Linear interpolation at an LPS point, or the nearest label; NaN beyond the volume, and beside a voxel without a value. */
  at(x, y, z) {
    const {toIndex: m, slices, rows, columns, codes, table, reach} = this;
    let i = m[0] * x + m[1] * y + m[2] * z + m[3];
    let j = m[4] * x + m[5] * y + m[6] * z + m[7];
    let k = m[8] * x + m[9] * y + m[10] * z + m[11];
    if (i < -reach || j < -reach || k < -reach) return NaN;
    if (i > slices - 1 + reach || j > rows - 1 + reach || k > columns - 1 + reach) return NaN;
    i = clamp(i, 0, slices - 1);
    j = clamp(j, 0, rows - 1);
    k = clamp(k, 0, columns - 1);
    if (this.isLabels) return table[codes[(Math.round(i) * rows + Math.round(j)) * columns + Math.round(k)]];
    const first = ((i | 0) * rows + (j | 0)) * columns + (k | 0);
    const up = i - (i | 0), down = j - (j | 0), right = k - (k | 0);
    const nextSlice = up > 0 ? rows * columns : 0, nextRow = down > 0 ? columns : 0, nextColumn = right > 0 ? 1 : 0;
    let sum = 0;
    for (let corner = 0; corner < 4; corner++) {
      const start = first + (corner & 1 ? nextRow : 0) + (corner & 2 ? nextSlice : 0);
      const weight = (corner & 1 ? down : 1 - down) * (corner & 2 ? up : 1 - up);
      sum += weight * (table[codes[start]] * (1 - right) + table[codes[start + nextColumn]] * right);
    }
    return sum;
  }

  /** Whether the box between two LPS corners may hold any of the volume. */
  meets(low, high) {
    const middle = times(plus(low, high), 0.5), half = minus(high, middle);
    return [this.slices, this.rows, this.columns].every((size, axis) => {
      const row = [...this.toIndex.subarray(4 * axis, 4 * axis + 4)];
      const index = dot(row, middle) + row[3], spread = dot(row.map(Math.abs), half);
      return index + spread >= -0.5 && index - spread <= size - 0.5;
    });
  }
}

function bytesOf(base64) {
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  return bytes;
}

async function fromDifferences(blob, {shape: [, , columns], bytes}) {
  const buffer = await new Response(blob.stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
  const codes = bytes === 1 ? new Uint8Array(buffer) : new Uint16Array(buffer);
  for (let start = 0; start < codes.length; start += columns) {
    for (let n = start + 1; n < start + columns; n++) codes[n] += codes[n - 1];
  }
  return codes;
}

async function fromJpegs(blobs, {shape: [slices, rows, columns]}) {
  const codes = new Uint8Array(slices * rows * columns);
  const sheets = blobs.map(blob => createImageBitmap(blob, {colorSpaceConversion: "none"}));
  const context = new OffscreenCanvas(columns, (await sheets[0]).height).getContext("2d", {willReadFrequently: true});
  let start = 0;
  for await (const sheet of sheets) {
    context.drawImage(sheet, 0, 0);
    const rgba = context.getImageData(0, 0, columns, sheet.height).data;
    copyReds(rgba, codes.subarray(start, start + rgba.length / 4));
    start += rgba.length / 4;
    sheet.close();
  }
  return codes;
}

function copyReds(rgba, reds) {
  for (let n = 0; n < reds.length; n++) reds[n] = rgba[4 * n];
}
