import { zstdCompressSync, zstdDecompressSync } from 'node:zlib';
import kafkajs from 'kafkajs';

const { CompressionCodecs, CompressionTypes } = kafkajs;

// kafkajs itself has only gzip.
CompressionCodecs[CompressionTypes.ZSTD] = () => ({
  compress: ({ buffer }: { buffer: Buffer }) => zstdCompressSync(buffer),
  decompress: (buffer: Buffer) => zstdDecompressSync(buffer),
});
