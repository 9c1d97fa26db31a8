// Made-up people, in several scripts, so that the playground has text of every width.

interface Region {
  /** The two parts of a name, in the order that they are written. */
  readonly names: readonly [readonly string[], readonly string[]];
  readonly separator: string;
  readonly cities: readonly string[];
}

const KOREA: Region = {
  names: [
    ['김', '이', '박', '최', '정', '강', '조', '윤'],
    ['민준', '서연', '도윤', '지우', '하준', '수아', '예린', '현우'],
  ],
  separator: '',
  cities: ['서울', '부산', '인천', '대구', '제주'],
};

/** A region is listed once for each share of the customers. */
export const REGIONS: readonly Region[] = [
  KOREA,
  KOREA,
  {
    names: [
      ['佐藤', '鈴木', '高橋', '田中'],
      ['陽翔', '結衣', 'さくら', '蓮'],
    ],
    separator: ' ',
    cities: ['東京', '大阪', '福岡'],
  },
  {
    names: [
      ['Zoë', 'José', 'Amara', 'Søren', 'Priya', 'Łucja', 'Liam'],
      ["O'Brien", 'García', 'Okafor', 'Müller', 'Nguyễn', 'Patel', 'Smith'],
    ],
    separator: ' ',
    cities: ['London', 'São Paulo', 'Lagos', 'Zürich', 'Hà Nội', 'Toronto'],
  },
];

export const PRODUCTS: readonly { readonly name: string; readonly cents: number }[] = [
  { name: '제주 감귤 5kg', cents: 2490 },
  { name: '포기김치 3kg', cents: 3150 },
  { name: '보성 녹차', cents: 1280 },
  { name: '抹茶碗', cents: 4600 },
  { name: 'Espresso beans 1 kg', cents: 1899 },
  { name: 'Crème brûlée torch', cents: 2275 },
  { name: 'Rice cooker', cents: 12_900 },
  { name: 'Cast-iron pan 28 cm', cents: 5450 },
  { name: 'Linen apron', cents: 1999 },
  { name: 'Gift wrap 🎁', cents: 250 },
];

export const MEMOS: readonly string[] = [
  '문 앞에 놓아 주세요',
  'Ring twice',
  '置き配でお願いします',
  'Happy birthday! 🎂',
];

export const METHODS: readonly string[] = ['card', 'card', 'transfer', 'wallet'];
