import { Page } from '../../parts/page.tsx';

export function Shipping() {
  return <Page rows={[]} keys={{}} />;
}
