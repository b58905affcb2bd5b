import axios from "axios";

for (const url of process.argv.slice(2)) {
  const response = await axios.get(url, { validateStatus: null });
  console.log(String(response.status));
}
