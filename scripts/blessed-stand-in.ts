// blessed-contrib's widgets extend these. The console only borrows their drawing, and blessed does not bundle.
export class Node {}
export class Box {}
