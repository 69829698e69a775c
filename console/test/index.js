import "./connection.js";
import "./history.js";
import "./text.js";
