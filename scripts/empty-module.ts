// Stands in for optional modules that the bundle never runs.
export default {};
