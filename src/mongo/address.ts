export interface MongoAddress {
  readonly database: string;
}
