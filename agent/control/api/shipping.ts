/** Of an agent that serves feeds. */
export type ShippingStatus = Record<string, never>;

/** Of a pipeline that receives one. */
export type ReceivingStatus = Record<string, never>;
