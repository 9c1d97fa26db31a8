declare module 'kafkajs/src/protocol/requests/produce/index.js' {
  const versions: unknown;
  export default versions;
}
