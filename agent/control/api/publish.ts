/** Of a pipeline that publishes to Kafka. */
export type PublishingStatus = Record<string, never>;
