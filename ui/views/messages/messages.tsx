import { Page } from '../../parts/page.tsx';

export function Messages() {
  return <Page rows={[]} keys={{}} />;
}
