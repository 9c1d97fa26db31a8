/** Of a pipeline that reads its changes from Kafka. */
export type ConsumingStatus = Record<string, never>;
