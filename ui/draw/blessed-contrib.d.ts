declare module 'blessed-contrib/lib/widget/charts/line.js' {
  const Line: {
    readonly prototype: {
      calcSize(this: object): void;
      setData(this: object, series: { x: string[]; y: number[] }): void;
    };
  };
  export default Line;
}

declare module 'drawille-canvas-blessed-contrib' {
  export default class Context<Canvas> {
    constructor(width: number, height: number, canvas: new (width: number, height: number) => Canvas);
    readonly canvas: Canvas;
    clearRect(): void;
    moveTo(x: number, y: number): void;
    lineTo(x: number, y: number): void;
  }
}
