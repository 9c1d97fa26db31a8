declare module 'kafkajs/src/protocol/requests/fetch/v11/request.js' {
  export default function fetchRequest(fields: object): object;
}

declare module 'kafkajs/src/protocol/error.js' {
  export function createErrorFromCode(code: number): Error;
}

declare module 'kafkajs/src/protocol/encoder.js' {
  export default class Encoder {
    writeInt8(value: number): this;
  }
}
