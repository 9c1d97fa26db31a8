/** Reads the Kafka protocol's types in order. Reading past the end throws a RangeError. */
export class Bytes {
  readonly #buffer: Buffer;
  #at = 0;

  constructor(buffer: Buffer) {
    this.#buffer = buffer;
  }

  get left(): number {
    return this.#buffer.length - this.#at;
  }

  skip(length: number): this {
    if (length > this.left) throw new RangeError('it ends early');
    this.#at += length;
    return this;
  }

  take(length: number): Buffer {
    return this.#buffer.subarray(this.#at, this.skip(length).#at);
  }

  int8(): number {
    return this.#buffer.readInt8(this.#at++);
  }

  int16(): number {
    return this.#buffer.readInt16BE(this.skip(2).#at - 2);
  }

  int32(): number {
    return this.#buffer.readInt32BE(this.skip(4).#at - 4);
  }

  int64(): bigint {
    return this.#buffer.readBigInt64BE(this.skip(8).#at - 8);
  }

  unsignedVarint(): number {
    for (let value = 0, scale = 1; ; scale *= 128) {
      const byte = this.int8();
      value += (byte & 0x7f) * scale;
      if (byte >= 0) return value;
    }
  }

  list<T>(length: number, read: () => T): T[] {
    const items: T[] = [];
    while (items.length < length) items.push(read());
    return items;
  }
}
