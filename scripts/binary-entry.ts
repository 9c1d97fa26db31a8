import './private-addons.ts';
import '../agent/main.ts';
