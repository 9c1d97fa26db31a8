import { Page } from '../../parts/page.tsx';

export function Kafka() {
  return <Page rows={[]} keys={{}} />;
}
